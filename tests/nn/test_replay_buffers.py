from collections import deque

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from mulligan.nn import replay_buffers
from mulligan.nn.replay_buffers import DeviceBatchLoader, FrameBuffer, PrioritizedSampler


@pytest.mark.parametrize("path", ["cpu", "gpu with mirror", "gpu without mirror"])
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    stack=st.integers(2, 4),
    capacity=st.integers(1, 12),
)
def test_rebuilt_stacks_equal_added_observations(path, lengths, stack, capacity):
    """The GPU code paths run on CPU tensors."""
    frames, observations = FrameBuffer(Box(0, 999, (stack, 3), np.uint16), stack, capacity), []
    batch = torch.zeros((2, stack, 3), dtype=torch.uint16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            replay_buffers, "can_mirror_frames", lambda size, device: path == "gpu with mirror"
        )
        loader = DeviceBatchLoader(frames, batch)
    if path != "cpu":
        loader._host_batch = None
    for length in lengths:
        for step in range(length):
            frame = np.arange(3, dtype=np.uint16) + 300 + 3 * len(observations)
            if step == 0:
                window = deque([frame] * stack, stack)
            window.append(frame)
            observations.append(np.array(window))
            frames.add(observations[-1], is_first=step == 0)
        assert frames.count == len(observations)
        ids = np.arange(frames.oldest_id, frames.count)
        np.testing.assert_array_equal(frames.get_observations(ids), observations[-capacity:])
        loader.load(ids[[0, -1]])
        np.testing.assert_array_equal(batch, [observations[-capacity:][0], observations[-1]])


def test_sampling_is_proportional_to_priority_with_importance_weights():
    sampler, rng = PrioritizedSampler(5, exponent=0.5), np.random.default_rng(0)
    sampler.update_priorities(np.array([0, 1, 2]), np.array([1.0, -9.0, 4.0]))
    sampler.add_index(4)
    sampler.remove_index(2)
    indices, weights = sampler.sample(20_000, 0.5, rng)
    assert np.bincount(indices) / 20_000 == pytest.approx([1 / 7, 3 / 7, 0, 0, 3 / 7], abs=0.01)
    assert set(indices) == {0, 1, 4}
    assert weights == pytest.approx(np.where(indices == 0, 1, 3**-0.5), rel=1e-5)
