"""Adam and RMSProp in plain torch. Both update `weights` and the moment estimates in place.

They equal `torch.optim`'s, whose constructors import torch's compiler, which takes seconds.
`mulligan.nn.kernels.optimizers` has the fused equivalents for flat float32 arrays.
"""

import math

from torch import Tensor

BETA_1, BETA_2 = 0.9, 0.999


def apply_adam_update(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    mean_square: Tensor,
    step: int,
    learning_rate: float,
    epsilon: float,
) -> None:
    """Update number `step`, counted from 1, of Adam (Kingma and Ba, 2015)."""
    mean.lerp_(gradient, 1 - BETA_1)
    mean_square.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
    bias_correction = math.sqrt(1 - BETA_2**step)
    step_size = learning_rate * bias_correction / (1 - BETA_1**step)
    weights.addcdiv_(mean, mean_square.sqrt().add_(epsilon * bias_correction), value=-step_size)


def apply_rmsprop_update(
    weights: Tensor,
    gradient: Tensor,
    mean_square: Tensor,
    learning_rate: float,
    decay: float,
    epsilon: float,
) -> None:
    """One update of RMSProp, with `epsilon` outside the square root."""
    mean_square.lerp_(gradient.square(), 1 - decay)
    weights.addcdiv_(gradient, mean_square.sqrt().add_(epsilon), value=-learning_rate)
