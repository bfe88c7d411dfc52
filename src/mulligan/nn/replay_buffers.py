"""Replay buffers that store each frame once, with uniform and prioritized sampling.

An observation's *id* counts the observations added before it. Its *index* is its row in a ring
buffer: the id modulo the buffer's length.
"""

import math

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from mulligan.nn.kernels import sum_tree
from mulligan.state import Chunked, Stateful

ACTION, REWARD, CONTINUES, RETURN = range(4)
"""The columns of `ReplayBuffer.transitions`. RETURN is NaN until the return is known."""
PRIORITY_EPSILON = 1e-6
"""Added to each absolute TD error, so that a transition with zero error can still be sampled."""
MAX_GPU_MEMORY_FRACTION = 0.8
"""The fraction of free GPU memory that a copy of the frames may use."""


class FrameBuffer(Stateful):
    """The latest `capacity` observations.

    If `stack` is above 1, only an observation's newest frame is stored, and reads rebuild the rest.
    """

    saved = ("count", "ring", "depths")

    def __init__(self, space: Box, stack: int, capacity: int) -> None:
        self.count = 0
        """Observations added so far, including overwritten ones."""
        self.capacity = capacity
        self._shape = space.shape
        self._stack = stack
        self._lags = np.arange(stack - 1, -1, -1)
        self._length = capacity + stack - 1
        frame_shape = space.shape[1:] if stack > 1 else space.shape
        self.ring = Chunked((self._length, *frame_shape), space.dtype)
        self.depths = Chunked((self._length,), np.min_scalar_type(stack))
        """For each observation, the number of earlier frames of its episode in its stack."""

    @property
    def oldest_id(self) -> int:
        return max(0, self.count - self.capacity)

    def add(self, observation: np.ndarray, is_first: bool = False) -> None:
        """`is_first` marks the first observation of an episode."""
        index, depths = self.count % self._length, self.depths.array
        depths[index] = 0 if is_first else min(int(depths[index - 1]) + 1, self._stack - 1)
        self.ring.array[index] = observation[-1] if self._stack > 1 else observation
        self.ring.touch(index, index + 1)
        self.depths.touch(index, index + 1)
        self.count += 1

    def get_frame_indices(self, ids: np.ndarray) -> np.ndarray:
        """For each observation id, the rows of `ring` that hold its frames, oldest first."""
        depths = self.depths.array[ids % self._length]
        lags = np.minimum(self._lags, depths[:, None])
        indices: np.ndarray = (ids[:, None] - lags) % self._length
        return indices

    def get_observations(self, ids: np.ndarray) -> np.ndarray:
        frames: np.ndarray = self.ring.array.take(self.get_frame_indices(ids), axis=0)
        return frames.reshape(len(ids), *self._shape)


class ReplayBuffer(Stateful):
    """Transition n leads from observation n of `frames` to observation n + 1.

    The last observation of a truncated episode is stored for bootstrapping. No transition starts
    there, so the next episode's first observation is never used as its successor.
    """

    saved = ("frames", "transitions", "state_hashes", "truncated")

    def __init__(self, space: Box, stack: int, capacity: int) -> None:
        self.length = capacity + 1
        self.frames = FrameBuffer(space, stack, self.length)
        self.transitions = Chunked((self.length, 4), np.float32)
        self.state_hashes = Chunked((self.length,), np.uint64)
        self.truncated = Chunked((self.length,), np.bool_)

    @property
    def latest_id(self) -> int:
        return self.frames.count - 1

    @property
    def latest_index(self) -> int:
        return self.latest_id % self.length

    def add_transition(self, action: int, reward: float, continues: bool, state_hash: int) -> None:
        """Store the transition that starts at the latest observation."""
        index = self.latest_index
        self.transitions.array[index] = action, reward, continues, math.nan
        self.state_hashes.array[index] = state_hash
        self.truncated.array[index] = False
        for column in (self.transitions, self.state_hashes, self.truncated):
            column.touch(index, index + 1)

    def mark_truncated(self) -> None:
        """No transition starts at the latest observation."""
        index = self.latest_index
        self.truncated.array[index] = True
        self.truncated.touch(index, index + 1)

    def set_return(self, transition_id: int, value: float) -> None:
        """Does nothing if the transition has been overwritten."""
        if transition_id >= self.frames.oldest_id:
            index = transition_id % self.length
            self.transitions.array[index, RETURN] = value
            self.transitions.touch(index, index + 1)

    def get_ids(self, indices: np.ndarray) -> np.ndarray:
        ids: np.ndarray = self.latest_id - (self.latest_id - indices) % self.length
        return ids

    def sample_ids(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` transition ids, sampled uniformly with replacement."""
        ids = rng.integers(self.frames.oldest_id, self.latest_id, count)
        if (truncated := self.truncated.array[ids % self.length]).any():
            ids[truncated] = self.sample_ids(int(truncated.sum()), rng)
        return ids


class TargetReplayBuffer(Stateful):
    """(observation, action, target) rows, for targets that are computed when an episode ends.

    An observation is added to `frames` at once, and can be sampled after `add_targets`.
    """

    saved = ("frames", "target_count", "_actions", "_targets")

    def __init__(self, frames: FrameBuffer, capacity: int) -> None:
        self.frames = frames
        self.target_count = 0
        self._capacity = capacity
        self._actions = np.zeros(capacity, np.int64)
        self._targets = np.zeros(capacity)

    def add_targets(self, actions: np.ndarray, targets: np.ndarray) -> None:
        """Assign `actions` and `targets` to the pending observations, in order."""
        last = slice(-self._capacity, None)
        indices = (self.target_count + np.arange(len(actions)))[last] % self._capacity
        self._actions[indices], self._targets[indices] = actions[last], targets[last]
        self.target_count += len(actions)

    def sample(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ids = rng.integers(max(0, self.target_count - self._capacity), self.target_count, count)
        indices = ids % self._capacity
        return self.frames.get_observations(ids), self._actions[indices], self._targets[indices]


class PrioritizedSampler(Stateful):
    """Proportional prioritized replay (Schaul et al., 2016) over `length` buffer indices."""

    saved = ("_tree", "_max_priority")

    def __init__(self, length: int, exponent: float) -> None:
        self._tree = np.zeros(2 * length)
        self._max_priority = 1.0
        self._exponent = exponent

    def add_index(self, index: int) -> None:
        """A new transition gets the maximum priority so far."""
        sum_tree.set_leaf(self._tree, index, self._max_priority)

    def remove_index(self, index: int) -> None:
        sum_tree.set_leaf(self._tree, index, 0.0)

    def update_priorities(self, indices: np.ndarray, td_errors: np.ndarray) -> None:
        priorities = (np.abs(td_errors, dtype=np.float64) + PRIORITY_EPSILON) ** self._exponent
        self._max_priority = max(self._max_priority, float(priorities.max()))
        sum_tree.set_leaves(self._tree, indices, priorities)

    def sample(
        self, count: int, importance_exponent: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and importance weights with a maximum of 1. An exponent of 1 is unbiased."""
        indices = np.empty(count, np.int64)
        sum_tree.find_leaves(self._tree, rng.random(count), indices)
        priorities = self._tree[len(self._tree) // 2 + indices]
        return indices, (priorities.min() / priorities) ** importance_exponent


def can_mirror_frames(byte_count: int, device: torch.device) -> bool:
    """Whether `device` is a GPU with enough free memory for a copy of `byte_count` bytes."""
    return (
        device.type == "cuda"
        and byte_count < MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info()[0]
    )


class DeviceBatchLoader:
    """Copies observations into `batch`. A GPU mirrors `frames` if it can, to receive each once.

    Copies to the mirror do not block. That is safe: CUDA stages unpinned memory before it returns.
    """

    def __init__(self, frames: FrameBuffer, batch: Tensor) -> None:
        ring = frames.ring.array
        self._frames = frames
        self._ring = ring.reshape(len(ring), -1).view(np.uint8)
        self._batch = batch.view(-1).view(torch.uint8).view(-1, self._ring.shape[1])
        self._host_batch = self._batch.numpy() if batch.is_cpu else None
        self._mirrored_count = 0
        self._mirror = None
        if can_mirror_frames(ring.nbytes, batch.device):
            self._mirror = torch.empty(self._ring.shape, dtype=torch.uint8, device=batch.device)

    def load(self, ids: np.ndarray) -> None:
        indices = self._frames.get_frame_indices(ids).ravel()
        if self._mirror is not None:
            self._sync_mirror(self._mirror)
            device_indices = torch.from_numpy(indices).to(self._mirror.device, non_blocking=True)
            torch.index_select(self._mirror, 0, device_indices, out=self._batch)
        elif self._host_batch is not None:  # with the default mode, NumPy would buffer `out`
            self._ring.take(indices, axis=0, out=self._host_batch, mode="clip")
        else:
            self._batch.copy_(torch.from_numpy(self._ring.take(indices, axis=0)))

    def _sync_mirror(self, mirror: Tensor) -> None:
        count, length = self._frames.count, len(mirror)
        self._mirrored_count = max(self._mirrored_count, count - length)
        while self._mirrored_count < count:
            start = self._mirrored_count % length
            stop = min(length, start + count - self._mirrored_count)
            mirror[start:stop].copy_(torch.from_numpy(self._ring[start:stop]), non_blocking=True)
            self._mirrored_count += stop - start
