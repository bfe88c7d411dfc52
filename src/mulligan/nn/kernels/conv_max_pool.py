"""A 1-D convolution fused with max-over-time pooling, whose backward pass visits only the maxima.

The plain form is `F.conv1d(x, weight, bias, padding=width // 2)[..., :length].amax(dim=-1)`.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class ConvMaxPool(torch.autograd.Function):
    """Each filter's maximum over the steps where `mask` is true, of shape (rows, filters).

    `inputs` has shape (rows, steps, features), and `weight` (filters, features, width).
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, mask: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # Channels-last images of height 1 select torch's fastest CPU kernels.
        image = inputs[:, None].permute(0, 3, 1, 2)
        steps, padding = inputs.shape[1], weight.shape[2] // 2
        outputs = F.conv2d(image, weight[:, :, None], bias, padding=(0, padding))
        outputs[..., :steps] += torch.where(mask, 0.0, -torch.inf)[:, None, None]
        stride = 1, steps + 1  # skips the extra output of an even width
        pooled, argmax = F.max_pool2d(outputs, (1, steps), stride, return_indices=True)
        ctx.save_for_backward(inputs, weight, argmax.flatten(1))
        maxima: Tensor = pooled.flatten(1)
        return maxima

    @staticmethod
    def backward(ctx: Any, d_maxima: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        """`d_x` is dloss/dx. Both sparse products are weighted sums of rows: embedding bags."""
        inputs, weight, argmax = ctx.saved_tensors
        (rows, steps, features), (filters, _, width) = inputs.shape, weight.shape
        padded = F.pad(inputs, (0, 0, width // 2, width // 2))
        windows = padded.flatten().unfold(0, width * features, features).contiguous()
        indices = argmax + padded.shape[1] * torch.arange(rows)[:, None]
        d_weight = F.embedding_bag(indices.T, windows, mode="sum", per_sample_weights=d_maxima.T)

        order = torch.from_numpy(np.argsort(indices.numpy(), axis=None))
        counts = indices.flatten().bincount(minlength=len(windows))
        d_windows = F.embedding_bag(
            torch.arange(filters).repeat(rows)[order],
            weight.transpose(1, 2).flatten(1),
            offsets=counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=d_maxima.flatten()[order],
        )
        d_padded = torch.zeros_like(padded, memory_format=torch.contiguous_format)
        for shift, part in enumerate(d_windows.split(features, dim=1)):
            d_padded.view(-1, features)[shift : shift + len(windows)] += part
        d_inputs = d_padded.narrow(1, width // 2, steps)
        return d_inputs, None, d_weight.view(filters, width, -1).transpose(1, 2), d_maxima.sum(0)
