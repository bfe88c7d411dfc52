"""Compiled inner loops of a nearest-neighbour memory: key projection, search and gradients."""

import numpy as np
from numba import njit

_BLOCK_SIZE = 32


@njit(cache=True)
def update_projection(
    sums: np.ndarray, previous: np.ndarray, current: np.ndarray, weights: np.ndarray
) -> None:
    """In place: sums += (current - previous) @ weights, then previous[:] = current."""
    for start in range(0, len(current), _BLOCK_SIZE):
        before, after = previous[start : start + _BLOCK_SIZE], current[start : start + _BLOCK_SIZE]
        differs = False
        for i in range(len(after)):  # vectorised comparison; unchanged blocks are skipped
            differs |= before[i] != after[i]
        if not differs:
            continue
        for i in range(len(after)):
            change = np.int32(after[i]) - np.int32(before[i])
            if change != 0:
                before[i] = after[i]
                row = weights[start + i]
                for j in range(len(sums)):
                    sums[j] += change * row[j]


@njit(cache=True)
def select_inverted_lists(
    ranking: np.ndarray, actions: np.ndarray, lengths: np.ndarray, min_keys: int, min_cells: int
) -> np.ndarray:
    """For each query and action, the ids of the nearest non-empty lists, padded with -1.

    They cover at least `min_keys` keys and `min_cells` cells. `ranking` orders the cells by
    distance for each query, and `lengths` is each list's key count.
    """
    cell_count = ranking.shape[1]
    action_count = len(lengths) // cell_count
    list_ids = np.full((actions.size, min(cell_count, min_keys + min_cells)), -1)
    max_width = 1
    for row, action in enumerate(actions.flat):
        key_count = width = 0
        for rank, cell in enumerate(ranking[row // actions.shape[1]]):
            if key_count >= min_keys and rank >= min_cells:
                break
            list_id = cell * action_count + action
            if lengths[list_id]:
                list_ids[row, width] = list_id
                key_count += lengths[list_id]
                width += 1
        max_width = max(max_width, width)
    return list_ids[:, :max_width].copy()


@njit(cache=True)
def accumulate_key_gradients(
    queries: np.ndarray,
    query_rows: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
    key_rows: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `queries` and of `keys[indices]`, summed over (query, key) pairs.

    Pair n adds coefficients[n] * (query - key) to the gradient of key `indices[key_rows[n]]`, and
    subtracts it from that of query `query_rows[n]`.
    """
    query_gradients = np.zeros_like(queries)
    key_gradients = np.zeros((len(indices), keys.shape[1]), np.float32)
    for n in range(len(coefficients)):
        query, key = queries[query_rows[n]], keys[indices[key_rows[n]]]
        coefficient = np.float32(coefficients[n])
        query_gradient, key_gradient = query_gradients[query_rows[n]], key_gradients[key_rows[n]]
        for i in range(len(key)):
            term = coefficient * (query[i] - key[i])
            key_gradient[i] += term
            query_gradient[i] -= term
    return query_gradients, key_gradients
