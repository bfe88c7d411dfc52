"""Approximate nearest-neighbour search among each action's keys, in one faiss inverted file index.

k-means partitions the keys of all actions into cells, with one inverted list per cell and action,
so one ranking of the cells and one faiss call serve every action. Unlike a graph index, it can
move and remove keys cheaply, and can be rebuilt exactly from each key's position in its list.
"""

import math
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from mulligan.nn.kernels.episodic_memory import select_inverted_lists
from mulligan.state import Chunked, State, Stateful

SCANNED_KEYS_PER_CELL = 32
"""A search for n keys visits at least n / this many cells, regardless of their size."""
RECLUSTER_FRACTION = 0.2
"""k-means is rerun when this fraction of the keys has been written since its last run."""
_MIN_KEYS_PER_CELL = 128
_TRAINING_KEYS_PER_CELL = 16
_BLOCK_SIZE = 4096


class NeighbourIndex(Stateful):
    """Keys with consecutive ids from 0. Each key belongs to one action.

    A search scans at least `min_scanned` keys, so it is exact up to that many keys per action.
    """

    saved = ("keys", "actions", "size", "_centroids", "_writes_since_clustering")

    def __init__(self, capacity: int, key_size: int, action_count: int, min_scanned: int) -> None:
        threadpool_limits(1)  # rounding in faiss and NumPy can depend on the thread count
        self.keys = Chunked((capacity, key_size), np.float32)
        self.actions = Chunked((capacity,), np.int32)
        self.size = 0
        self._action_count = action_count
        self._min_scanned = min_scanned
        self._set_centroids(np.zeros((1, key_size), np.float32))
        self._writes_since_clustering = 0
        self._build_index(np.zeros(0, np.int64), np.zeros(0, np.int64))

    def search(
        self, queries: np.ndarray, actions: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and ids of the `k` nearest keys, per query and action in its row.

        Both have shape (*actions.shape, k). Ids are -1 where an action has fewer than `k` keys.
        """
        ranking = self._compute_centroid_distances(queries).argsort()
        min_keys = max(self._min_scanned, k)
        list_ids = select_inverted_lists(
            ranking, actions, self._list_lengths, min_keys, min_keys // SCANNED_KEYS_PER_CELL
        )
        self._index.nprobe = list_ids.shape[1]
        repeated = queries.repeat(actions.shape[1], axis=0)
        distances, ids = self._index.search_preassigned(repeated, k, list_ids, None)
        return distances.reshape(*actions.shape, k), ids.reshape(*actions.shape, k)

    def set_keys(self, ids: np.ndarray, keys: np.ndarray, actions: np.ndarray) -> None:
        """`ids` must be distinct. New ids must continue from `size`, in ascending order."""
        exists = ids < self.size
        for key_id in ids[exists].tolist():
            self.keys.touch(key_id, key_id + 1)
            self.actions.touch(key_id, key_id + 1)
        start, self.size = self.size, self.size + int((~exists).sum())
        self.keys.touch(start, self.size)
        self.actions.touch(start, self.size)
        self.keys.array[ids], self.actions.array[ids] = keys, actions
        self._writes_since_clustering += len(ids)
        is_stale = self._writes_since_clustering > RECLUSTER_FRACTION * self.size
        if self.size > self._min_scanned and is_stale:
            self._cluster_keys()
            return
        list_ids = self._assign_lists(ids)
        np.subtract.at(self._list_lengths, self._list_ids[ids[exists]], 1)
        np.add.at(self._list_lengths, list_ids, 1)
        self._list_ids[ids] = list_ids
        self._update_codes(ids[exists])
        self._add_codes(ids[~exists], None)

    def move_keys(self, ids: np.ndarray, deltas: np.ndarray) -> None:
        """Add small `deltas` to keys. Each key stays in its cell until the next clustering."""
        self.keys.array[ids] += deltas
        self.keys.touch(0, self.size)  # `ids` are scattered over all chunks
        self._update_codes(ids)

    def state_dict(self) -> State:
        """A key's position is (list id << 32) + its offset in the list. Offsets break ties."""
        positions = faiss.vector_to_array(self._index.direct_map.array)
        return super().state_dict() | {"positions": positions}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict({name: part for name, part in state.items() if name != "positions"})
        self._set_centroids(self._centroids)
        self._build_index(state["positions"] >> 32, state["positions"].argsort())

    def _set_centroids(self, centroids: np.ndarray) -> None:
        self._centroids, self._half_norms = centroids, np.square(centroids).sum(axis=1) / 2

    def _compute_centroid_distances(self, keys: np.ndarray) -> np.ndarray:
        """(|key - centroid|^2 - |key|^2) / 2, which ranks the centroids by distance."""
        distances: np.ndarray = self._half_norms - keys @ self._centroids.T
        return distances

    def _assign_lists(self, ids: np.ndarray) -> np.ndarray:
        cells = [
            self._compute_centroid_distances(self.keys.array[block]).argmin(axis=1)
            for block in np.split(ids, range(_BLOCK_SIZE, len(ids), _BLOCK_SIZE))
        ]
        list_ids: np.ndarray = np.concatenate(cells) * self._action_count + self.actions.array[ids]
        return list_ids

    def _add_codes(self, ids: np.ndarray, id_pointer: Any) -> None:
        """With a direct map, faiss numbers new keys itself, and `id_pointer` must be None."""
        keys, list_ids = self.keys.array[ids], self._list_ids[ids]
        self._index.add_core(len(ids), faiss.swig_ptr(keys), id_pointer, faiss.swig_ptr(list_ids))

    def _update_codes(self, ids: np.ndarray) -> None:
        codes = self.keys.array[ids].view(np.uint8)
        arrays = ids, self._list_ids[ids], codes
        self._index.direct_map.update_codes(
            self._index.invlists, len(ids), *map(faiss.swig_ptr, arrays)
        )

    def _cluster_keys(self) -> None:
        cell_count = min(2 * math.isqrt(self.size), 1 + self.size // _MIN_KEYS_PER_CELL)
        kmeans = faiss.Kmeans(
            self._centroids.shape[1],
            cell_count,
            niter=6,
            min_points_per_centroid=1,
            max_points_per_centroid=_TRAINING_KEYS_PER_CELL,
        )
        kmeans.train(self.keys.array[: self.size])
        self._set_centroids(np.asarray(kmeans.centroids))
        self._writes_since_clustering = 0
        list_ids = self._assign_lists(np.arange(self.size))
        self._build_index(list_ids, list_ids.argsort(kind="stable"))

    def _build_index(self, list_ids: np.ndarray, order: np.ndarray) -> None:
        """Create the faiss index, inserting key i into list `list_ids[i]` for each i in `order`."""
        cell_count, key_size = self._centroids.shape
        list_count = cell_count * self._action_count
        self._list_ids = np.zeros(len(self.keys.array), np.int64)
        self._list_ids[: self.size] = list_ids
        self._list_lengths = np.bincount(list_ids, minlength=list_count)
        self._index: Any = faiss.IndexIVFFlat(faiss.IndexFlatL2(key_size), key_size, list_count)
        self._index.is_trained = True  # every call passes list ids, so the quantiser stays empty
        for block in np.split(order, range(_BLOCK_SIZE, len(order), _BLOCK_SIZE)):
            self._add_codes(block, faiss.swig_ptr(block))
        self._index.make_direct_map()
