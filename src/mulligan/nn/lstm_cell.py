"""The LSTM cell in plain torch: the reference for the compiled kernels."""

from torch import Tensor


def compute_lstm_state(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next (hidden, cell) state, as `torch.nn.LSTMCell` computes it.

    `gates` holds the pre-activations x W_ih' + h W_hh' + b, of shape (..., 4 * units), in torch's
    order: input gate, forget gate, candidate, output gate. `cell` has shape (..., units).
    """
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell
