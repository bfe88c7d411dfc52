import numpy as np
import pytest
import torch

from mulligan.nn.kernels.lstm_cell import ZERO_STATE, LstmStateTable, step_lstm
from mulligan.nn.lstm_cell import compute_lstm_state


@pytest.mark.parametrize("row_count", [0, 5])
@pytest.mark.parametrize("scale", [1, 30])
def test_step_matches_plain_cell(scale, row_count):
    torch.manual_seed(0)
    gates, cell = scale * torch.randn(2, row_count, 4, 3), scale * torch.randn(2, row_count, 3)
    actual = step_lstm(gates.numpy().swapaxes(1, 2).copy(), cell.numpy())
    expected_hidden, expected_cell = compute_lstm_state(gates.flatten(2), cell)
    torch.testing.assert_close(
        list(map(torch.from_numpy, actual)), [expected_cell, expected_hidden]
    )


@torch.no_grad()
def test_state_table_matches_torch_lstm_and_shares_common_prefixes():
    torch.manual_seed(0)
    lstm, inputs = torch.nn.LSTM(4, 3, batch_first=True), torch.randn(3, 4)
    sequences = np.array([[0, 1, 2], [0, 1, 0], [2, 1, 2]])
    table, state_ids = LstmStateTable(lstm, sequences.size), np.full(3, ZERO_STATE)
    for rows in sequences.T:
        state_ids = table.step(state_ids, inputs.numpy(), rows)
    _, (hidden, cell) = lstm(inputs[sequences])
    np.testing.assert_allclose(table.states[state_ids], torch.cat([cell, hidden], 2)[0], atol=1e-5)
    assert len(table.states) == 1 + 2 + 2 + 3
