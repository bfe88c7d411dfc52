"""Discounted sums along the step axis of arrays indexed [environment, step]."""

import numpy as np
from numba import njit


@njit(cache=True)
def compute_reverse_sums(terms: np.ndarray, decays: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """sums[t] = terms[t] + decays[t + 1] * sums[t + 1], or terms[t] where `is_last[t]`."""
    sums = terms.copy()
    for env in range(sums.shape[0]):
        for t in range(sums.shape[1] - 2, -1, -1):
            if not is_last[env, t]:
                sums[env, t] += decays[env, t + 1] * sums[env, t + 1]
    return sums


@njit(cache=True)
def accumulate_return_moments(
    sums: np.ndarray, returns: np.ndarray, rewards: np.ndarray, starts: np.ndarray, discount: float
) -> None:
    """Advance the running `returns` through `rewards`, and add `returns ** k` to `sums[k]`."""
    for env, t in np.ndindex(rewards.shape):
        returns[env] = rewards[env, t] + (0 if starts[env, t] else discount * returns[env])
        for power in range(3):
            sums[power] += returns[env] ** power
