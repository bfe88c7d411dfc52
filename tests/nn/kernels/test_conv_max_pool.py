import pytest
import torch

from mulligan.nn.kernels.conv_max_pool import ConvMaxPool


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("lengths", [[1, 1, 1], [5, 1, 3]])
def test_outputs_and_gradients_match_torch_convolution(lengths, width):
    torch.manual_seed(0)
    conv = torch.nn.Conv1d(4, 6, width, padding=width // 2)
    inputs = torch.randn(3, max(lengths), 4, requires_grad=True)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    rows = zip(inputs, lengths, strict=True)
    expected = torch.stack([conv(row[:n].T)[:, :n].amax(dim=1) for row, n in rows])
    actual = ConvMaxPool.apply(inputs * mask[..., None], mask, conv.weight, conv.bias)
    torch.testing.assert_close(actual, expected)
    leaves, d_outputs = [inputs, *conv.parameters()], torch.randn(3, 6)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, leaves, d_outputs) for y in (actual, expected))
    )
