"""Traces (the label sequences of episodes), and the objective that LRM minimizes on them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from mulligan.machines.reward_machine import RewardMachine
from mulligan.state import Stateful

MAX_LABELS = 128
MAX_LABELS_HINT = "A label should name an event: omit positions, times and counts."
MAX_ENTRIES = 100_000_000
"""Limit on the total trace length, above which the search's int64 costs could overflow."""


class Traces(Stateful):
    """A growing list of traces, each starting with the label observed at reset.

    A run of equal labels is compressed to one entry, unless `compress` is false.
    """

    saved = ("_traces",)

    def __init__(self, traces: Iterable[Iterable[str]] = (), compress: bool = True) -> None:
        self._compress = compress
        self._traces: list[tuple[str, ...]] = []
        for trace in traces:
            self.append(trace)

    def append(self, trace: Iterable[str]) -> None:
        """Add `trace`, unless it is empty."""
        labels = tuple((label for label, _ in groupby(trace)) if self._compress else trace)
        if labels:
            self._traces.append(labels)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return iter(self._traces)

    def __len__(self) -> int:
        return len(self._traces)

    @property
    def labels(self) -> list[str]:
        """The alphabet, sorted."""
        return sorted(set().union(*self._traces))


def count_successors(machine: RewardMachine, traces: Traces) -> dict[tuple[int, str], Counter[str]]:
    """N(u, l): the labels that follow label l when `machine` is in state u, with their counts."""
    step_counts: Counter[tuple[int, str, str]] = Counter()
    for trace in traces:
        step_counts.update(zip(machine.run(trace), trace, trace[1:], strict=False))
    successors: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for (state, label, next_label), count in step_counts.items():
        successors[state, label][next_label] = count
    return dict(successors)


def compute_lrm_objective(machine: RewardMachine, traces: Traces) -> float:
    """The cost that tabu search minimizes (Toro Icarte et al., 2019):

        sum over traces and steps t of ln |N(x_t, l_t)|

    where l_t is the label and x_t the machine state at step t. Steps with equal (x_t, l_t) are
    summed as one term. Rewards and the machine's size do not enter the cost.
    """
    successor_sets = count_successors(machine, traces).values()
    return math.fsum(counts.total() * math.log(len(counts)) for counts in successor_sets)
