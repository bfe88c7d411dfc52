import numpy as np
import pytest
import torch
from torch import nn

from mulligan.nn.kernels.bilstm_max_pool import compute_bilstm_max_pool

TEXTS = [[3, 1, 3, 3, 2, 5], [4], [2, 2, 1], [5, 1, 4], [1, 2]]


@pytest.mark.parametrize("rows", [[1], [1, 4, 3, 2, 2, 0]])
def test_outputs_and_gradients_match_torch_lstms(rows):
    torch.manual_seed(0)
    embedding, lstms = nn.Embedding(6, 4), nn.ModuleList([nn.LSTM(4, 3), nn.LSTM(4, 3)])
    texts = [torch.tensor(TEXTS[row]) for row in rows]
    expected = torch.stack(
        [
            torch.cat([lstms[0](x)[0].amax(dim=0), lstms[1](x.flip(0))[0].amax(dim=0)])
            for x in map(embedding, texts)
        ]
    )
    padded = nn.utils.rnn.pad_sequence(texts, batch_first=True).numpy()
    lengths = np.array(list(map(len, texts)))
    actual = compute_bilstm_max_pool(embedding, tuple(lstms), lengths, lambda i, t: padded[i, t])
    torch.testing.assert_close(actual, expected)
    weights, d_outputs = [embedding.weight, *lstms.parameters()], torch.randn(len(rows), 6)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, weights, d_outputs) for y in (actual, expected))
    )
