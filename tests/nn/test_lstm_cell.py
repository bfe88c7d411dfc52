import torch
import torch.nn.functional as F

from mulligan.nn.lstm_cell import compute_lstm_state


def test_lstm_state_matches_torch_lstm_cell():
    torch.manual_seed(0)
    lstm = torch.nn.LSTMCell(4, 3)
    inputs, hidden, cell = torch.randn(5, 4), torch.randn(5, 3), torch.randn(5, 3)
    gates = F.linear(inputs, lstm.weight_ih, lstm.bias_ih)
    gates += F.linear(hidden, lstm.weight_hh, lstm.bias_hh)
    torch.testing.assert_close(compute_lstm_state(gates, cell), lstm(inputs, (hidden, cell)))
