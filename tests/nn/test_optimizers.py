"""The plain and the fused updates against `torch.optim`."""

import numpy as np
import pytest
import torch

from mulligan.nn.kernels.optimizers import apply_fused_adam_update, apply_fused_rmsprop_update
from mulligan.nn.optimizers import apply_adam_update, apply_rmsprop_update

SIZE, LEARNING_RATE, EPSILON, DECAY = 50, 0.01, 1e-5, 0.95
GRADIENTS = np.float32(np.random.default_rng(0).normal(size=(30, SIZE)) * np.logspace(-7, 1, SIZE))


def run_torch_optimizer(optimizer_type, **options):
    weights = torch.zeros(SIZE)
    optimizer = optimizer_type([weights], lr=LEARNING_RATE, eps=EPSILON, **options)
    for gradient in GRADIENTS:
        weights.grad = torch.tensor(gradient)
        optimizer.step()
    return weights


@pytest.mark.parametrize(
    ("update", "convert"), [(apply_adam_update, torch.tensor), (apply_fused_adam_update, np.array)]
)
def test_adam_matches_torch(update, convert):
    weights, *moments = convert(np.zeros((3, SIZE), np.float32))
    for step, gradient in enumerate(convert(GRADIENTS), start=1):
        update(weights, gradient, *moments, step, LEARNING_RATE, EPSILON)
    np.testing.assert_allclose(weights, run_torch_optimizer(torch.optim.Adam), atol=1e-6)


@pytest.mark.parametrize(
    ("update", "convert"),
    [(apply_rmsprop_update, torch.tensor), (apply_fused_rmsprop_update, np.array)],
)
def test_rmsprop_matches_torch(update, convert):
    weights, mean_square = convert(np.zeros((2, SIZE), np.float32))
    for gradient in convert(GRADIENTS):
        update(weights, gradient, mean_square, LEARNING_RATE, DECAY, EPSILON)
    expected = run_torch_optimizer(torch.optim.RMSprop, alpha=DECAY)
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_fused_updates_flush_tiny_moments_to_zero():
    weights, gradient = np.zeros((2, SIZE), np.float32)
    moments = np.full((3, SIZE), 1e-36, np.float32)
    apply_fused_adam_update(weights, gradient, *moments[:2], 1, LEARNING_RATE, EPSILON)
    apply_fused_rmsprop_update(weights, gradient, moments[2], LEARNING_RATE, DECAY, EPSILON)
    assert not moments.any()
