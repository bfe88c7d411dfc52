from itertools import product

import pytest
import torch

from mulligan.agents.corpus.reinforce import compute_bernoulli_log_prob, compute_reinforce_loss

EPISODES = torch.tensor(list(product([0.0, 1.0], repeat=2)), dtype=torch.float64)
REWARDS = torch.tensor([[1.0, -2.0, 0.5, 4.0], [7.0, 9.0, 3.0, 5.0]], dtype=torch.float64)
"""Of shape (inputs, episodes)."""


def compute_logits(weights):
    """A policy that depends on the input and on the previous action."""
    inputs = torch.tensor([1.0, -2.0])[:, None, None]
    previous = torch.stack([torch.zeros(4), EPISODES[:, 0]], dim=1)
    return weights[0] * inputs + weights[1] * previous + weights[2]


@pytest.mark.parametrize("samples", [2, 3])
def test_gradient_estimate_is_unbiased(samples):
    weights = torch.tensor([0.3, -0.8, 0.1], dtype=torch.float64, requires_grad=True)
    action_probs = compute_logits(weights).sigmoid()
    episode_probs = (action_probs * EPISODES + (1 - action_probs) * (1 - EPISODES)).prod(dim=2)
    [exact] = torch.autograd.grad((episode_probs * REWARDS).sum(dim=1).mean(), weights)

    sampled = torch.tensor(list(product(range(4), repeat=2 * samples))).view(-1, 2, samples)
    rows = torch.arange(2)[:, None]
    log_probs = compute_bernoulli_log_prob(compute_logits(weights), EPISODES, torch.tensor(True))
    losses = torch.vmap(compute_reinforce_loss)(log_probs[rows, sampled], REWARDS[rows, sampled])
    likelihoods = episode_probs.detach()[rows, sampled].flatten(1).prod(dim=1)
    [estimate] = torch.autograd.grad(-(likelihoods * losses).sum(), weights)
    torch.testing.assert_close(estimate, exact)


def test_baseline_is_per_input():
    log_probs = torch.ones(2, 3, requires_grad=True)
    compute_reinforce_loss(log_probs, torch.tensor([[5.0] * 3, [-1.0] * 3])).backward()
    assert not log_probs.grad.any()


def test_forced_actions_are_masked():
    log_prob = compute_bernoulli_log_prob(
        torch.tensor([0.0, 3.0]), torch.ones(2), torch.tensor([True, False])
    )
    assert log_prob.exp() == pytest.approx(0.5)
