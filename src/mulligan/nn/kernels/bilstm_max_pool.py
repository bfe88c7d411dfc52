"""A biLSTM over words fused with max-over-time pooling, with a hand-written backward pass.

The plain form is `bilstm(embedding(word_ids)).amax(dim=steps)`. This one processes no padding, and
projects each distinct word once.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mulligan.nn.kernels.lstm_cell import reshape_by_gate, split_gates, step_lstm


def compute_bilstm_max_pool(
    embedding: nn.Embedding,
    lstms: tuple[nn.LSTM, nn.LSTM],
    lengths: np.ndarray,
    get_word_ids: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Tensor:
    """One vector per text. `lstms` is (forward, backward), and `lengths` must be ascending.

    `get_word_ids(texts, steps)` returns the word at each pair of a text index and a step.
    """
    lengths = lengths[::-1]
    batch_sizes = np.searchsorted(-lengths, -np.arange(lengths[0]))  # as in a PackedSequence
    offsets = np.cumsum([0, *batch_sizes])
    steps = np.repeat(np.arange(len(batch_sizes)), batch_sizes)
    texts = np.arange(offsets[-1]) - offsets[steps]
    word_ids, forward = np.unique(
        get_word_ids(len(lengths) - 1 - texts, steps), return_inverse=True
    )
    backward = forward[offsets[lengths[texts] - 1 - steps] + texts]

    vectors = embedding(torch.from_numpy(word_ids))
    projections = torch.cat([_project_inputs(lstm, vectors) for lstm in lstms])
    weight_hh = torch.stack([lstm.get_parameter("weight_hh_l0") for lstm in lstms])
    indices = np.stack([forward, len(word_ids) + backward])
    maxima: Tensor = _LstmMaxPool.apply(projections, weight_hh, indices, offsets.tolist())
    return maxima.transpose(0, 1).flatten(1).flip(0)


def _project_inputs(lstm: nn.LSTM, vectors: Tensor) -> Tensor:
    """The term of the gates' pre-activations that depends only on the input."""
    weight_ih, _, bias_ih, bias_hh = lstm.parameters()
    return nn.functional.linear(vectors, weight_ih, bias_ih + bias_hh)


class _LstmMaxPool(torch.autograd.Function):
    """The maximum of the hidden states over steps, of shape (directions, texts, units).

    `indices[direction, offsets[t] + i]` is the row of `projections` for step t of text i. Texts are
    sorted by decreasing length.
    """

    @staticmethod
    def forward(
        ctx: Any,
        projections: Tensor,
        weight_hh: Tensor,
        indices: np.ndarray,
        offsets: Sequence[int],
    ) -> Tensor:
        table = projections.detach().numpy().reshape(len(projections), 4, -1)
        weights = reshape_by_gate(weight_hh.detach().numpy())
        cell = hidden = np.zeros((2, offsets[1], weight_hh.shape[2]), np.float32)
        maxima, tape = np.full_like(hidden, -np.inf), []
        for start, stop in pairwise(offsets):
            texts = np.s_[:, : stop - start]
            previous = cell[texts], hidden[texts]
            gates = previous[1][:, None] @ weights
            gates += table.take(indices[:, start:stop], axis=0).swapaxes(1, 2)
            cell, hidden = step_lstm(gates, previous[0])
            np.maximum(maxima[texts], hidden, out=maxima[texts])
            if any(ctx.needs_input_grad):
                tape.append((texts, np.s_[:, start:stop], *previous, gates, cell, hidden))
        ctx.save_for_backward(projections, weight_hh)
        ctx.tape, ctx.maxima, ctx.indices = tape, maxima, indices
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(ctx: Any, d_maxima: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """`d_x` is dloss/dx. If steps tie for a maximum, the last one receives its gradient."""
        projections, weight_hh = (saved.detach().numpy() for saved in ctx.saved_tensors)
        d_remaining = d_maxima.numpy().copy()
        d_cells, d_hiddens = np.zeros((2, *d_remaining.shape), np.float32)
        d_tokens = np.empty((*ctx.indices.shape, projections.shape[1]), np.float32)
        d_weight_hh = np.zeros_like(weight_hh)
        for texts, tokens, previous_cell, previous_hidden, gates, cell, hidden in reversed(
            ctx.tape
        ):
            d_cell, d_hidden = d_cells[texts], d_hiddens[texts]
            d_pooled = d_remaining[texts] * (hidden == ctx.maxima[texts])
            d_remaining[texts] -= d_pooled
            d_hidden += d_pooled
            input_gate, forget_gate, candidate, output_gate = split_gates(gates)
            d_cell += d_hidden * (output_gate - hidden * np.tanh(cell))
            d_candidate = d_cell * input_gate
            d_cell *= forget_gate
            d_by_gate = (
                d_candidate * candidate * (1 - input_gate),
                d_cell * previous_cell * (1 - forget_gate),
                d_candidate * (1 - candidate * candidate),
                d_hidden * hidden * (1 - output_gate),
            )
            d_gates = np.concatenate(d_by_gate, axis=2, out=d_tokens[tokens])
            d_weight_hh += d_gates.swapaxes(1, 2) @ previous_hidden
            np.matmul(d_gates, weight_hh, out=d_hidden)
        d_projections = torch.zeros(projections.shape).index_add_(
            0, torch.from_numpy(ctx.indices).flatten(), torch.from_numpy(d_tokens).flatten(0, 1)
        )
        return d_projections, torch.from_numpy(d_weight_hh), None, None
