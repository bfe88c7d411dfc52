import math

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from xxhash import xxh3_64_intdigest

from mulligan.agents.dqn.emdqn import EpisodicTable, compute_emdqn_loss
from mulligan.tasks.atari.game import Atari


def test_loss_matches_worked_example():
    q_taken = torch.tensor([[1.0], [0.0], [2.0]], requires_grad=True)
    td_targets = torch.tensor([[0.5], [3.0], [2.0]])
    episodic_returns = torch.tensor([[4.0], [math.nan], [1.5]])
    importance_weights = torch.tensor([[1.0], [0.5], [0.25]])
    loss = compute_emdqn_loss(q_taken, td_targets, episodic_returns, 0.1, importance_weights)
    assert loss.item() == pytest.approx((0.125 + 0.5 * 2.5 + 0.1 * (2.5 + 0.125)) / 3)
    loss.backward()
    assert (3 * q_taken.grad).ravel().tolist() == pytest.approx([0.5 - 0.1, -0.5, 0.1 * 0.5])


def test_table_keeps_maximum_return_per_pair():
    table = EpisodicTable(action_count=2, capacity=9)
    for key, action, value in [(7, 0, -2.0), (7, 0, -1.0), (7, 0, -3.0), (7, 1, -5.0)]:
        table.update(key, action, value)
    np.testing.assert_array_equal(table.get_returns([7, 7, 8], [0, 1, 0]), [-1, -5, math.nan])


def test_full_table_evicts_least_recently_updated_entry_of_that_action():
    first = EpisodicTable(action_count=2, capacity=2)
    max_hash = 2**64 - 1
    for key, action, value in [(5, 1, 5.0), (max_hash, 0, 1.0), (2, 0, 2.0), (max_hash, 0, 0.0)]:
        first.update(key, action, value)
    first.get_returns([2], [0])
    restored = EpisodicTable(action_count=2, capacity=2)
    restored.load_state_dict(first.state_dict())
    for table in (first, restored):
        table.update(3, 0, 3.0)
        np.testing.assert_array_equal(
            table.get_returns([max_hash, 2, 3, 5], [0, 0, 0, 1]), [1, math.nan, 3, 5]
        )
        assert len(table) == 3


def test_hash_matches_same_states_as_projection_and_kd_tree():
    """The released code matches the nearest 4-dimensional key if all coordinates are close."""
    game, rng, states = Atari("ms_pacman"), np.random.default_rng(0), []
    for seed in range(8):
        states.append(game.reset(seed=seed % 6)[0].copy())
        states += [game.step(rng.integers(3))[0].copy() for _ in range(100)]
    projection = rng.normal(0, 0.5, (4 * 84 * 84, 4))
    points = np.array([state.ravel() @ projection for state in states])
    keys = [xxh3_64_intdigest(state.tobytes()) for state in states]
    half = len(states) // 2
    stored = points[:half].astype(np.float32)
    _, nearest = KDTree(stored).query(points[half:])
    close = np.isclose(stored[nearest], points[half:]).all(axis=1)
    by_tree = [
        keys[entry] if is_match else None for entry, is_match in zip(nearest, close, strict=True)
    ]
    assert by_tree == [key if key in keys[:half] else None for key in keys[half:]]
    assert 50 < close.sum() < len(close) - 50
