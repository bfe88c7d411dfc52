"""Rollouts of parallel environments, and the return statistics estimated from them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mulligan.nn.kernels.discounted_sums import accumulate_return_moments, compute_reverse_sums
from mulligan.state import Stateful


class Rollout(NamedTuple):
    """Arrays indexed [environment, step], except `lstm_state` and `bootstrap_observations`."""

    lstm_state: np.ndarray
    """Each environment's LSTM state before the first step."""
    observations: np.ndarray
    episode_starts: np.ndarray
    outputs: np.ndarray
    """The outputs of the behaviour network."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    """Whether a time limit or the rollout's end follows this non-terminal step."""
    bootstrap_observations: np.ndarray
    """The next observation of each truncated step, in row-major order."""

    def select_env(self, index: int) -> Rollout:
        *arrays, bootstrap_observations = self
        selected = bootstrap_observations[self.truncated.nonzero()[0] == index]
        return Rollout._make([*(array[index : index + 1] for array in arrays), selected])

    def gather_actions(self, per_action: Tensor) -> Tensor:
        """Select from the last axis of `per_action` the entry of each action taken."""
        return per_action.gather(-1, torch.from_numpy(self.actions[..., None])).squeeze(-1)


def concatenate_rollouts(rollouts: Iterable[Rollout]) -> Rollout:
    """Concatenate along the environment axis."""
    return Rollout._make(map(np.concatenate, zip(*rollouts, strict=True)))


def compute_advantages(
    rollout: Rollout,
    values: Tensor,
    next_values: Tensor,
    discount: float,
    traces: np.ndarray | float,
) -> Tensor:
    """A[t] = td_error[t] + discount * traces[t + 1] * A[t + 1] within an episode. No gradient.

    `traces` = 1 gives n-step returns minus `values`. A constant lambda gives generalized advantage
    estimation (Schulman et al., 2016).
    """
    bootstrap_values = np.where(rollout.terminated, 0, next_values.numpy(force=True))
    td_errors = rollout.rewards + discount * bootstrap_values - values.numpy(force=True)
    decays = np.full_like(td_errors, discount * traces)
    is_last = rollout.terminated | rollout.truncated
    return torch.from_numpy(compute_reverse_sums(td_errors, decays, is_last))


class RewardNormalizer(Stateful):
    """Divides rewards by the standard deviation, over all steps, of the running discounted return.

    Policy and critic share weights, so with large returns the critic's gradient would dominate.
    The divisor is at least 1, so that sparse rewards are not amplified. An entropy bonus that is
    weighed against raw rewards must also be divided by `scale`, or the optimal policy changes.
    """

    saved = ("_returns", "_moment_sums")

    def __init__(self, env_count: int, discount: float) -> None:
        self._discount = discount
        self._returns = np.zeros(env_count)
        self._moment_sums = np.zeros(3)

    def update(self, rollout: Rollout) -> None:
        rewards, starts = rollout.rewards, rollout.episode_starts
        accumulate_return_moments(self._moment_sums, self._returns, rewards, starts, self._discount)

    @property
    def scale(self) -> float:
        count, total, square_total = self._moment_sums.tolist()
        return math.sqrt(max(1, square_total / count - (total / count) ** 2))

    def normalize(self, rollout: Rollout) -> Rollout:
        return rollout._replace(rewards=rollout.rewards / self.scale)
