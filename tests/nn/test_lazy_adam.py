from copy import deepcopy

import pytest
import torch
from torch import nn

from mulligan.nn.lazy_adam import LazyAdam


@pytest.mark.parametrize("max_norm", [None, 0.5])
def test_updates_match_torch_adam_and_sparse_adam(max_norm):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Embedding(6, 3, sparse=True), nn.Linear(3, 2))
    reference = deepcopy(network)
    adam = LazyAdam(network.parameters(), 0.05, max_norm)
    adam.epsilon = 1e-16  # torch's two optimizers add it at different points
    sparse = torch.optim.SparseAdam(reference[0].parameters(), 0.05, eps=adam.epsilon)
    dense = torch.optim.Adam(reference[1].parameters(), 0.05, eps=adam.epsilon)
    for word_ids in torch.randint(6, (8, 4)):
        adam.minimize(network(word_ids).square().sum())
        reference.zero_grad()
        reference(word_ids).square().sum().backward()
        norm = torch.cat([w.grad.to_dense().flatten() for w in reference.parameters()]).norm()
        for weight in reference.parameters():
            weight.grad *= min(1, max_norm / norm) if max_norm else 1
        sparse.step()
        dense.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
