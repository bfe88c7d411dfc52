"""torch's LSTM one step at a time on NumPy arrays, for loops where torch's call overhead dominates.

The plain form is `mulligan.nn.lstm_cell.compute_lstm_state`. Here `gates` has the shape
(..., 4, rows, units), so each gate is contiguous: input, forget, candidate, output.
"""

import math

import numpy as np
from torch import nn

from mulligan.nn.kernels.activations import njit_fastmath, tanh

ZERO_STATE = 0
"""The id of the initial state in an `LstmStateTable`."""


def reshape_by_gate(weight: np.ndarray) -> np.ndarray:
    """From torch's (4 * units, features) to (4, features, units), so `x @ result` gives gates."""
    *batch_shape, size, features = weight.shape
    return weight.reshape(*batch_shape, 4, size // 4, features).swapaxes(-1, -2).copy()


def split_gates(gates: np.ndarray) -> list[np.ndarray]:
    return [gates[..., index, :, :] for index in range(4)]


def step_lstm(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next (cell, hidden) state. Overwrites the pre-activations `gates` with activations."""
    shape = math.prod(gates.shape[:-2]), -1 if gates.size else 0
    _apply_activations(gates.reshape(shape, copy=False))
    input_gate, forget_gate, candidate, output_gate = split_gates(gates)
    cell = forget_gate * cell + input_gate * candidate
    return cell, output_gate * _compute_tanh(cell)


@njit_fastmath
def _apply_activations(gates: np.ndarray) -> None:
    """One row per gate. `scale` 1 gives tanh, and 0.5 sigmoid. np.tanh is slow without AVX-512."""
    for row in range(len(gates)):
        gate, scale = gates[row], np.float32(1 if row % 4 == 2 else 0.5)
        for i in range(len(gate)):
            gate[i] = np.float32(1) - scale + scale * tanh(scale * gate[i])


@njit_fastmath
def _compute_tanh(values: np.ndarray) -> np.ndarray:
    flat = values.flatten()
    for i in range(len(flat)):
        flat[i] = tanh(flat[i])
    return flat.reshape(values.shape)


class LstmStateTable:
    """Steps an LSTM for many sequences, without gradients. Callers refer to states by id.

    Row i of `states` is state i: its cell vector, then its hidden vector. Within a call to `step`,
    sequences with the same state and input share one result. `capacity` bounds the total steps.
    """

    def __init__(self, lstm: nn.LSTM, capacity: int) -> None:
        weight_ih, weight_hh, bias_ih, bias_hh = (w.detach().numpy() for w in lstm.parameters())
        self._weight_ih, self._weight_hh = reshape_by_gate(weight_ih), reshape_by_gate(weight_hh)
        self._bias, self._units = (bias_ih + bias_hh).reshape(4, 1, -1), lstm.hidden_size
        self._buffer = np.empty((1 + capacity, 2 * self._units), np.float32)
        self._buffer[ZERO_STATE] = 0
        self.states = self._buffer[:1]

    @property
    def hidden(self) -> np.ndarray:
        return self.states[:, self._units :]

    def step(self, state_ids: np.ndarray, inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The id of the state that follows each `state_ids[i]` on the input `inputs[rows[i]]`."""
        pairs, pair_indices = np.unique(state_ids * len(inputs) + rows, return_inverse=True)
        state_ids, rows = np.divmod(pairs, len(inputs))
        rows, row_indices = np.unique(rows, return_inverse=True)
        gates = (inputs[rows] @ self._weight_ih + self._bias).take(row_indices, axis=1)
        states = self.states[state_ids]
        zero_count = np.count_nonzero(state_ids == ZERO_STATE)  # sorted first; no recurrent term
        gates[:, zero_count:] += states[zero_count:, self._units :] @ self._weight_hh
        first_id = len(self.states)
        self.states = self._buffer[: first_id + len(pairs)]
        np.concatenate(step_lstm(gates, states[:, : self._units]), 1, out=self.states[first_id:])
        return first_id + pair_indices
