"""A compiled, bit-parallel form of `traces.compute_lrm_objective` for many similar machines.

The traces are one stream of label indices. The highest index is a separator that follows every
trace and resets a machine to state 0. A machine is a table: `table[label, state]` is the target.

Up to 64 machines run together, each in one bit (a lane) of a word. A *node* is the latest label
and, for each state, the mask of the lanes in that state. Traces revisit a few hundred nodes, so
each edge between nodes is computed once and memoized. Other steps cost one lookup for all lanes.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]

LANES = 64
MAX_NODES = 4096
"""At this node count, visit counts are accumulated and the nodes discarded, to bound memory."""

UNITS_PER_NAT = 2**34
"""Costs are fixed-point integers, so that ties do not depend on the order of summation."""

_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)
_TARGET, _COUNT = 0, 1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class BitParallelEvaluator:
    """Holds the label stream and the kernels' preallocated buffers."""

    def __init__(self, stream: Array, label_count: int, state_count: int) -> None:
        self._stream = stream
        width = label_count + 1
        pairs = np.zeros((width, width), bool)
        pairs[stream[:-1], stream[1:]] = True
        self._pairs = np.argwhere(pairs[:label_count, :label_count])
        self._logs = np.array([_compute_fixed_point_log(n) for n in range(width)])
        self._nodes = np.empty((MAX_NODES + 1, state_count + 1), np.uint64)
        self._edges = np.empty(((MAX_NODES + 1) * width, 2), np.uint32)
        self._hash_table = np.empty(2 * MAX_NODES, np.uint16)
        self._transition_masks = np.empty((width, state_count, state_count), np.uint64)
        self._modified_lanes = np.empty(width, np.uint64)
        self._successor_masks = np.empty((width, width, state_count), np.uint64)
        """`[l, m, u]`: the lanes in which m belongs to N(u, l)."""
        self._visit_counts = np.empty((width, state_count, LANES), np.uint32)
        """`[l, u, lane]`: the steps taken from label l in state u."""
        self._set_sizes = np.empty((width, state_count, LANES), np.uint32)
        """`[l, u, lane]`: the size of N(u, l)."""

    def find_used_entries(self, table: Array) -> Array:
        """Mask of the `table` entries read between the first and last label of a trace."""
        is_used = np.zeros(table.shape, bool)
        _mark_used_entries(table, self._stream, is_used)
        return is_used

    def compute_costs(self, table: Array, labels: Array, rows: Array) -> Array:
        """For each k, the cost of `table` with the row of `labels[k]` replaced by `rows[k]`."""
        costs = np.zeros(-(-len(labels) // LANES) * LANES, np.int64)
        for start in range(0, len(labels), LANES):
            block = slice(start, start + LANES)
            _load_lanes(labels[block], rows[block], self._transition_masks, self._modified_lanes)
            self._successor_masks.fill(0)
            self._visit_counts.fill(0)
            self._nodes[0] = 0
            self._nodes[0, 0], self._nodes[0, -1] = _ALL, len(table)  # as after a trace
            position = 0
            while position < len(self._stream):
                self._hash_table.fill(0)
                position += _scan_stream(
                    self._stream[position:], table, self._transition_masks, self._modified_lanes,
                    self._nodes, self._edges, self._hash_table, self._successor_masks,
                    self._visit_counts,
                )  # fmt: skip
            self._set_sizes.fill(0)
            _accumulate_costs(
                self._pairs,
                self._successor_masks,
                self._visit_counts,
                self._set_sizes,
                self._logs,
                costs[block],
            )
        return costs[: len(labels)]


@cache
def _compute_fixed_point_log(n: int) -> int:
    """ln n in fixed point. Only primes are rounded, so that ln 6 is exactly ln 2 + ln 3."""
    if n < 2:
        return 0
    prime = next(p for p in range(2, n + 1) if n % p == 0)
    return round(math.log(prime) * UNITS_PER_NAT) + _compute_fixed_point_log(n // prime)


def _compile_without_refcounts[Kernel: Callable[..., object]](kernel: Kernel) -> Kernel:
    """The kernels allocate nothing, so Numba's reference counting is disabled."""
    options: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
    return cast(Kernel, njit(kernel, **options))


@_compile_without_refcounts
def _mark_used_entries(table: Array, stream: Array, is_used: Array) -> None:
    separator = len(table)
    state = np.uint8(0)
    for t in range(1, len(stream) - 1):
        label = stream[t]
        if stream[t - 1] == separator or label == separator or stream[t + 1] == separator:
            state = np.uint8(0)
        else:
            is_used[label, state] = True
            state = table[label, state]


@_compile_without_refcounts
def _load_lanes(labels: Array, rows: Array, transition_masks: Array, modified_lanes: Array) -> None:
    """Set `modified_lanes[l]` to the lanes that replace the row of label l.

    `transition_masks[l, u, v]` is set to those of them in which l leads from u to v.
    """
    state_count = rows.shape[1]
    for label in range(len(modified_lanes)):
        modified_lanes[label] = 0
    for lane in range(len(labels)):
        label, bit = labels[lane], _ONE << np.uint64(lane)
        if not modified_lanes[label]:
            for u in range(state_count):
                for v in range(state_count):
                    transition_masks[label, u, v] = 0
        modified_lanes[label] |= bit
        for u in range(state_count):
            transition_masks[label, u, rows[lane, u]] |= bit


@_compile_without_refcounts
def _scan_stream(
    stream: Array, table: Array, transition_masks: Array, modified_lanes: Array,
    nodes: Array, edges: Array, hash_table: Array, successor_masks: Array, visit_counts: Array,
) -> int:  # fmt: skip
    """Scan from node 0 until `stream` ends or `nodes` is full, and return the step count.

    Node 0 is then the node reached. Edge `node * width + label` holds the edge offset of its
    target node (0 until computed) and its traversal count.
    """
    width = len(table) + 1
    node_count, edge_offset, t = (
        1,
        np.uint32(0),
        np.uint64(0),
    )  # unsigned: no check for negative indices
    _clear_edges(edges, 0, width)
    while t < len(stream) and node_count < MAX_NODES:
        label = stream[t]
        t += _ONE
        edge = edge_offset + label
        edges[edge, _COUNT] += 1
        if not edges[edge, _TARGET]:
            _compute_next_node(
                nodes,
                edge_offset // np.uint32(width),
                node_count,
                label,
                table,
                transition_masks,
                modified_lanes,
                successor_masks,
            )
            node = _find_or_insert_node(nodes, node_count, hash_table)
            if node == node_count:
                _clear_edges(edges, node, width)
                node_count += 1
            edges[edge, _TARGET] = node * width
        edge_offset = edges[edge, _TARGET]
    _accumulate_visits(nodes, node_count, edges, visit_counts)
    for u in range(nodes.shape[1]):
        nodes[0, u] = nodes[edge_offset // width, u]
    return int(t)


@njit(inline="always")
def _clear_edges(edges: Array, node: int, width: int) -> None:
    for label in range(width):
        edge = np.uint64(node * width + label)
        edges[edge, _TARGET] = edges[edge, _COUNT] = 0


@njit(inline="always")
def _compute_next_node(
    nodes: Array, old: np.uint32, new: int, label: int,
    table: Array, transition_masks: Array, modified_lanes: Array, successor_masks: Array,
) -> None:  # fmt: skip
    """Write node `new`, which follows `old` on `label`, and update `successor_masks`."""
    separator, state_count = table.shape
    for u in range(state_count):
        nodes[new, u] = 0
    nodes[new, state_count] = label
    previous_label, modified = nodes[old, state_count], modified_lanes[label]
    if (
        label == separator or previous_label == separator
    ):  # the first label of a trace is not fed to a machine
        nodes[new, 0] = _ALL
        return
    for u in range(state_count):
        lanes = nodes[old, u]
        successor_masks[previous_label, label, u] |= lanes
        nodes[new, table[label, u]] |= lanes & ~modified
        if lanes & modified:
            for v in range(state_count):
                nodes[new, v] |= lanes & transition_masks[label, u, v]


@njit(inline="always")
def _find_or_insert_node(nodes: Array, new: int, hash_table: Array) -> int:
    """Return the first node equal to `new`. If there is none, insert `new` in `hash_table`."""
    key = _ONE
    for u in range(nodes.shape[1]):
        key = (key ^ (key >> np.uint64(32)) ^ nodes[new, u]) * _HASH_MULTIPLIER
    bucket = np.int64(key >> np.uint64(48)) % (2 * MAX_NODES)
    while hash_table[bucket]:
        difference = np.uint64(0)
        for u in range(nodes.shape[1]):
            difference |= nodes[hash_table[bucket], u] ^ nodes[new, u]
        if not difference:
            return int(hash_table[bucket])
        bucket = (bucket + 1) % (2 * MAX_NODES)
    hash_table[bucket] = new
    return new


@njit(inline="always")
def _accumulate_visits(nodes: Array, node_count: int, edges: Array, visit_counts: Array) -> None:
    """Add the steps from each node to `visit_counts[l, u, lane]`, except those to a separator."""
    width, state_count, _ = visit_counts.shape
    for node in range(node_count):
        step_count = 0
        for label in range(width - 1):
            step_count += edges[np.uint64(node * width + label), _COUNT]
        for u in range(state_count):
            lanes, node_label = nodes[node, u], nodes[node, state_count]
            if lanes:
                for lane in range(LANES):
                    visit_counts[node_label, u, lane] += step_count * np.int64(
                        (lanes >> np.uint64(lane)) & _ONE
                    )


@_compile_without_refcounts
def _accumulate_costs(
    pairs: Array,
    successor_masks: Array,
    visit_counts: Array,
    set_sizes: Array,
    logs: Array,
    costs: Array,
) -> None:
    """Add to each lane's cost its visit count times ln |N(u, l)|, for every u and l."""
    state_count = successor_masks.shape[2]
    for n in range(len(pairs)):
        label, next_label = pairs[n, 0], pairs[n, 1]
        for u in range(state_count):
            lanes = successor_masks[label, next_label, u]
            for lane in range(LANES):
                set_sizes[label, u, lane] += (lanes >> np.uint64(lane)) & _ONE
    for label in range(len(successor_masks) - 1):
        for u in range(state_count):
            for lane in range(LANES):
                costs[lane] += visit_counts[label, u, lane] * logs[set_sizes[label, u, lane]]
