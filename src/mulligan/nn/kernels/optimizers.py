"""The updates of `mulligan.nn.optimizers`, each fused into one pass over flat float32 arrays."""

import numpy as np
from numba import njit

from mulligan.nn.optimizers import BETA_1, BETA_2

_FLUSH_THRESHOLD = np.float32(1e-35)
"""Smaller moments are set to zero before they become denormal, which is slow on many CPUs."""


def apply_fused_adam_update(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    mean_square: np.ndarray,
    step: int,
    learning_rate: float,
    epsilon: float,
) -> None:
    step_size, square_scale = learning_rate / (1 - BETA_1**step), 1 / (1 - BETA_2**step)
    constants = np.array([step_size, square_scale, epsilon, 1 - BETA_1, 1 - BETA_2], np.float32)
    _run_adam_kernel(weights, gradient, mean, mean_square, constants)


def apply_fused_rmsprop_update(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean_square: np.ndarray,
    learning_rate: float,
    decay: float,
    epsilon: float,
) -> None:
    constants = np.array([learning_rate, epsilon, 1 - decay], np.float32)
    _run_rmsprop_kernel(weights, gradient, mean_square, constants)


@njit(cache=True, error_model="numpy")
def _run_adam_kernel(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    mean_square: np.ndarray,
    constants: np.ndarray,
) -> None:
    step_size, square_scale, epsilon, mean_rate, square_rate = constants
    for i in range(len(weights)):
        m = mean[i] + mean_rate * (gradient[i] - mean[i])
        v = mean_square[i] + square_rate * (gradient[i] * gradient[i] - mean_square[i])
        mean[i] = m = np.float32(0) if abs(m) < _FLUSH_THRESHOLD else m
        mean_square[i] = v = np.float32(0) if v < _FLUSH_THRESHOLD else v
        weights[i] -= step_size * m / (np.sqrt(square_scale * v) + epsilon)


@njit(cache=True, error_model="numpy")
def _run_rmsprop_kernel(
    weights: np.ndarray, gradient: np.ndarray, mean_square: np.ndarray, constants: np.ndarray
) -> None:
    learning_rate, epsilon, square_rate = constants
    for i in range(len(weights)):
        v = mean_square[i] + square_rate * (gradient[i] * gradient[i] - mean_square[i])
        mean_square[i] = np.float32(0) if v < _FLUSH_THRESHOLD else v
        weights[i] -= learning_rate * gradient[i] / (np.sqrt(v) + epsilon)
