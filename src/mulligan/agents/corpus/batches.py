"""Batches of sequences, bucketed by length to minimize padding."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

BATCHES_PER_BUCKET = 20
"""Shuffled rows are sorted by length in buckets of this many batches."""
MAX_BATCH_TOKENS = 20_000
"""A batch with a larger padded size is split, which bounds memory on long texts."""


def iter_sorted_batches(lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Yields each index into `lengths` once, in order of increasing length."""
    order = np.argsort(lengths, kind="stable")
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        part_count = -(-len(rows) * int(lengths[rows[-1]]) // MAX_BATCH_TOKENS)
        yield from np.array_split(rows, np.clip(part_count, 1, len(rows)))


def make_shuffled_batches(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    order, bucket_size = rng.permutation(len(lengths)), BATCHES_PER_BUCKET * batch_size
    buckets = (order[start : start + bucket_size] for start in range(0, len(order), bucket_size))
    batches = [b[rows] for b in buckets for rows in iter_sorted_batches(lengths[b], batch_size)]
    return [batches[index] for index in rng.permutation(len(batches))]


class RaggedArray:
    """Integer sequences of different lengths, stored in one flat array."""

    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        self.lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        self._offsets = np.cumsum(self.lengths) - self.lengths
        self._values = np.fromiter(chain(chain.from_iterable(sequences), [0]), np.int64)

    def gather(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """`sequences[rows][steps]` elementwise, or 0 where a step is out of range."""
        indices = np.where(steps < self.lengths[rows], self._offsets[rows] + steps, -1)
        values: np.ndarray = self._values[indices]
        return values

    def pad_rows(self, rows: np.ndarray) -> np.ndarray:
        """The sequences `rows`, zero-padded to the shape (rows, max length)."""
        return self.gather(rows[:, None], np.arange(self.lengths[rows].max()))
