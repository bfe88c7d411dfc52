"""Forward and backward pass of an LSTM with a linear head, without torch's per-call overhead.

Sequences are indexed [environment, step]. `lstm_weights` has one row per input, one per hidden
unit and a bias row. Its columns are the input, forget and output gates, then the candidate. `head`
has one row per output, with the bias last. A state is the pair (hidden state, cell state `c`).
"""

import numpy as np

from mulligan.nn.kernels.activations import njit_fastmath, sigmoid, tanh

_ONE = np.float32(1)


@njit_fastmath
def _add_product(total: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> None:
    """total += vector @ matrix, skipping the zeros of `vector`, which is often sparse."""
    for row in range(len(vector)):
        factor = vector[row]
        if factor:
            for column in range(len(total)):
                total[column] += factor * matrix[row, column]


@njit_fastmath
def _add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for row in range(len(left)):
        factor = left[row]
        if factor:
            for column in range(len(right)):
                matrix[row, column] += factor * right[column]


@njit_fastmath
def _multiply_matrix_vector(result: np.ndarray, matrix: np.ndarray, vector: np.ndarray) -> None:
    """result = matrix @ vector, over the first `len(vector)` columns."""
    for row in range(len(result)):
        total = np.float32(0)
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        result[row] = total


@njit_fastmath
def forward(
    lstm_weights: np.ndarray,
    head: np.ndarray,
    observations: np.ndarray,
    starts: np.ndarray,
    initial_state: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each step's outputs, states and gates. `starts` zeroes the state before a step."""
    env_count, step_count, input_size = observations.shape
    width = initial_state.shape[2]
    outputs = np.empty((env_count, step_count, len(head)), np.float32)
    states = np.empty((env_count, step_count, 2, width), np.float32)
    gates = np.empty((env_count, step_count, 4 * width), np.float32)
    zero_state = np.zeros((2, width), np.float32)
    recurrent = lstm_weights[input_size:]
    for env in range(env_count):
        for t in range(step_count):
            previous = (
                zero_state if starts[env, t] else states[env, t - 1] if t else initial_state[env]
            )
            gate, hidden, c = gates[env, t], states[env, t, 0], states[env, t, 1]
            for j in range(4 * width):
                gate[j] = recurrent[width, j]
            _add_product(gate, observations[env, t], lstm_weights)
            _add_product(gate, previous[0], recurrent)
            for j in range(3 * width):
                gate[j] = sigmoid(gate[j])
            input_gate, forget_gate, output_gate, candidate = _split_gates(gate)
            for j in range(width):
                candidate[j] = tanh(candidate[j])
            for j in range(width):
                c[j] = forget_gate[j] * previous[1, j] + input_gate[j] * candidate[j]
            for j in range(width):
                hidden[j] = output_gate[j] * tanh(c[j])
            _multiply_matrix_vector(outputs[env, t], head, hidden)
            for k in range(len(head)):
                outputs[env, t, k] += head[k, width]
    return outputs, states, gates


@njit_fastmath
def backward(
    lstm_weights: np.ndarray,
    head: np.ndarray,
    observations: np.ndarray,
    starts: np.ndarray,
    initial_state: np.ndarray,
    states: np.ndarray,
    gates: np.ndarray,
    d_outputs: np.ndarray,
    d_lstm_weights: np.ndarray,
    d_head: np.ndarray,
) -> None:
    """Backpropagate through `forward`, adding to `d_lstm_weights` and `d_head` (dloss/dx)."""
    env_count, step_count, input_size = observations.shape
    width = initial_state.shape[2]
    zero_state = np.zeros((2, width), np.float32)
    recurrent, d_recurrent = lstm_weights[input_size:], d_lstm_weights[input_size:]
    d_hidden, d_c = np.empty(width, np.float32), np.empty(width, np.float32)
    d_gate = np.empty(4 * width, np.float32)
    d_input_gate, d_forget_gate, d_output_gate, d_candidate = _split_gates(d_gate)
    for env in range(env_count):
        for t in range(step_count - 1, -1, -1):
            if t == step_count - 1 or starts[env, t + 1]:
                d_hidden[:] = d_c[:] = 0
            previous = (
                zero_state if starts[env, t] else states[env, t - 1] if t else initial_state[env]
            )
            hidden, c = states[env, t, 0], states[env, t, 1]
            input_gate, forget_gate, output_gate, candidate = _split_gates(gates[env, t])
            _add_product(d_hidden, d_outputs[env, t], head)
            _add_outer(d_head, d_outputs[env, t], hidden)
            for k in range(len(head)):
                d_head[k, width] += d_outputs[env, t, k]
            for j in range(width):
                tanh_c = tanh(c[j])
                d_output_gate[j] = d_hidden[j] * tanh_c * output_gate[j] * (_ONE - output_gate[j])
                d_c[j] += d_hidden[j] * output_gate[j] * (_ONE - tanh_c * tanh_c)
            for j in range(width):
                d_input_gate[j] = d_c[j] * candidate[j] * input_gate[j] * (_ONE - input_gate[j])
                d_candidate[j] = d_c[j] * input_gate[j] * (_ONE - candidate[j] * candidate[j])
            for j in range(width):
                d_forget_gate[j] = (
                    d_c[j] * previous[1, j] * forget_gate[j] * (_ONE - forget_gate[j])
                )
                d_c[j] *= forget_gate[j]
            _add_outer(d_lstm_weights, observations[env, t], d_gate)
            _add_outer(d_recurrent, previous[0], d_gate)
            for j in range(4 * width):
                d_recurrent[width, j] += d_gate[j]
            _multiply_matrix_vector(d_hidden, recurrent, d_gate)


@njit_fastmath
def _split_gates(gate: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    n = len(gate) // 4
    return gate[:n], gate[n : 2 * n], gate[2 * n : 3 * n], gate[3 * n :]
