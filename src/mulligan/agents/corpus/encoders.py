"""Sequence encoders. Each takes padded `inputs` of shape (rows, steps, features), and `lengths`.

Outputs within a row's length do not depend on the padding. Sequences are not packed: torch's fused
CPU LSTM needs plain tensors, and length-bucketed batches have little padding.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mulligan.nn.kernels.conv_max_pool import ConvMaxPool


def make_length_mask(lengths: Tensor, step_count: int) -> Tensor:
    """A mask of shape (rows, step_count) that is false at padding."""
    return torch.arange(step_count) < lengths[:, None]


def get_last_step(values: Tensor, lengths: Tensor) -> Tensor:
    return values[torch.arange(len(values)), lengths - 1]


def gather_steps(values: Tensor, steps: Tensor) -> Tensor:
    """`result[i, j] = values[i, steps[i, j]]`"""
    indices = steps + values.shape[1] * torch.arange(len(values))[:, None]
    return values.flatten(0, 1).index_select(0, indices.flatten()).view(*steps.shape, -1)


def reverse_sequences(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverses each row within its length."""
    step_count = values.shape[1]
    return gather_steps(values, (lengths[:, None] - 1 - torch.arange(step_count)) % step_count)


class Encoder(nn.Module):
    """Maps each row to a vector of `output_size`."""

    output_size: int


class Lstm(Encoder):
    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.output_size = units
        self.lstm = nn.LSTM(input_size, units, batch_first=True)

    def compute_states(self, inputs: Tensor) -> Tensor:
        """The hidden state after each step."""
        states: Tensor = self.lstm(inputs)[0]
        return states

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return get_last_step(self.compute_states(inputs), lengths)


class BiLstm(Encoder):
    """`ahead` is the forward direction, and `back` the backward direction."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.output_size = 2 * units
        self.ahead, self.back = Lstm(input_size, units), Lstm(input_size, units)

    def compute_states(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """The hidden states of both directions at each step, concatenated."""
        backward = self.back.compute_states(reverse_sequences(inputs, lengths))
        backward = reverse_sequences(backward, lengths)
        return torch.cat([self.ahead.compute_states(inputs), backward], dim=2)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """The final hidden states of both directions, concatenated."""
        backward = self.back(reverse_sequences(inputs, lengths), lengths)
        return torch.cat([self.ahead(inputs, lengths), backward], dim=1)


class Cnn(Encoder):
    """A zero-padded convolution for each of `widths`, with max-over-time pooling.

    The caller applies the activation: a monotonic one commutes with the maximum.
    """

    def __init__(self, input_size: int, filters: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.output_size = filters * len(widths)
        self.banks = nn.ModuleList(
            nn.Conv1d(input_size, filters, width, padding=width // 2) for width in widths
        )

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        mask = make_length_mask(lengths, inputs.shape[1])
        inputs = inputs * mask[..., None]
        maxima = [ConvMaxPool.apply(inputs, mask, bank.weight, bank.bias) for bank in self.banks]
        return torch.cat(maxima, dim=1)
