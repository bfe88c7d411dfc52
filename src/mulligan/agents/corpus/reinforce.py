"""REINFORCE (Williams, 1992) with one reward per episode and several episodes per input."""

import torch.nn.functional as F
from torch import Tensor


def compute_reinforce_loss(log_probs: Tensor, rewards: Tensor) -> Tensor:
    """The surrogate loss: its expected gradient is minus that of the mean expected reward.

    `log_probs` (of each episode's actions) and `rewards` have shape (inputs, samples). The baseline
    is the mean reward of an input's n samples. That mean includes the sample itself, which scales
    the estimate by (n - 1) / n, so the sum is divided by n - 1.
    """
    input_count, sample_count = rewards.shape
    if sample_count < 2 or log_probs.shape != rewards.shape:
        raise ValueError(
            f"log_probs has shape {tuple(log_probs.shape)} and rewards {tuple(rewards.shape)}; "
            "expected (inputs, samples) for both, with samples >= 2"
        )
    advantages = (rewards - rewards.mean(dim=1, keepdim=True)).detach()
    return -(advantages * log_probs).sum() / (input_count * (sample_count - 1))


def compute_bernoulli_log_prob(logits: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
    """The log-probability of binary `actions` along the last axis, with P(1) = sigmoid(logit).

    `mask` is false at padding and at forced actions, which contribute zero.
    """
    return F.logsigmoid(logits.where(actions.bool(), -logits)).where(mask, 0).sum(dim=-1)
