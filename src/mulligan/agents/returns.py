"""The discounted return from each step of an episode."""

import numpy as np
from numpy.typing import ArrayLike


def compute_discounted_returns(
    rewards: ArrayLike, discounts: ArrayLike, bootstrap_value: float = 0.0
) -> np.ndarray:
    """G_t = r_t + discount_t * G_(t+1), where G after the last step is `bootstrap_value`.

    `discounts` is a scalar, or has one value per step.
    """
    reward_list, discount_list = (part.tolist() for part in np.broadcast_arrays(rewards, discounts))
    returns, value = np.empty(len(reward_list)), bootstrap_value
    for step in reversed(range(len(reward_list))):
        returns[step] = value = reward_list[step] + discount_list[step] * value
    return returns
