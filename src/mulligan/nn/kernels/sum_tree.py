"""A sum tree in a flat array: node n holds the sum of nodes 2n and 2n + 1, and node 1 is the root.

The second half of the array holds the leaves.
"""

from typing import Any

from numba import njit


@njit(cache=True)
def set_leaf(tree: Any, index: int, value: float) -> None:
    node = len(tree) // 2 + index
    tree[node] = value
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@njit(cache=True)
def set_leaves(tree: Any, indices: Any, values: Any) -> None:
    for i, index in enumerate(indices):
        set_leaf(tree, index, values[i])


@njit(cache=True)
def find_leaves(tree: Any, fractions: Any, indices: Any) -> None:
    """Set indices[i] to the leaf at which the cumulative sum passes fractions[i] of the total."""
    leaf_count = len(tree) // 2
    for i, fraction in enumerate(fractions):
        node, mass = 1, fraction * tree[1]
        while node < leaf_count:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        indices[i] = node - leaf_count
