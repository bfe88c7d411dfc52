import numpy as np
import pytest
import torch

from mulligan.nn.kernels.activations import sigmoid, tanh


@pytest.mark.parametrize(("kernel", "reference"), [(tanh, torch.tanh), (sigmoid, torch.sigmoid)])
def test_activation_matches_torch(kernel, reference):
    inputs = np.linspace(-30, 30, 601, dtype=np.float32)
    expected = reference(torch.from_numpy(inputs))
    np.testing.assert_allclose([kernel(x) for x in inputs], expected, atol=1e-6)
