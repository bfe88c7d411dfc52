"""The model of a reward machine, estimated from experience: possible labels, rewards, terminals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mulligan.machines.reward_machine import RewardMachine
from mulligan.machines.traces import Traces, count_successors
from mulligan.state import State, Stateful


class Outcomes(NamedTuple):
    """The counterfactual outcome of one step from label l to l' in each machine state u.

    The arrays are indexed by u. The model updates them in place, so copy them to store them.
    """

    reward: np.ndarray
    """r(u, l'), as float64."""
    next_state: np.ndarray
    """delta(u, l'), as int64."""
    terminal: bool
    """Whether any episode has terminated on l'."""
    possible: np.ndarray
    """Whether l' can follow (u, l), as bool."""


class MachineModel(Stateful):
    """The successor sets N(u, l) and the reward model r(u, l') of one machine.

    `terminal_labels` persists across machines: the model adds to it, and the caller saves it.
    """

    saved = ("_successors", "_reward_sums", "_visit_counts")

    def __init__(self, machine: RewardMachine, terminal_labels: set[str]) -> None:
        self.machine = machine
        self._successors: dict[tuple[int, str], set[str]] = {}
        self._reward_sums: dict[str, list[float]] = {}
        self._visit_counts: dict[str, list[int]] = {}
        self._terminal_labels = terminal_labels
        self._mean_rewards: dict[str, np.ndarray] = {}
        self._outcome_cache: dict[tuple[str, str], Outcomes] = {}

    def add_successors(self, traces: Traces) -> None:
        """Add the label transitions of `traces` to the successor sets."""
        for pair, counts in count_successors(self.machine, traces).items():
            self._successors.setdefault(pair, set()).update(counts)
        self._outcome_cache.clear()

    def record_trace(self, labels: Sequence[str], rewards: Sequence[float]) -> None:
        """Add a trace to the reward model. `rewards[t]` was received with `labels[t]`."""
        states = self.machine.run(labels)
        for state, label, reward in zip(states, labels[1:], rewards[1:], strict=False):
            self.record_transition(state, label, reward, terminated=False)

    def record_transition(self, state: int, label: str, reward: float, terminated: bool) -> None:
        """Update r(state, label), the mean reward of steps from `state` that produced `label`."""
        if label not in self._reward_sums:
            self._reward_sums[label] = [0.0] * self.machine.state_count
            self._visit_counts[label] = [0] * self.machine.state_count
            self._mean_rewards[label] = np.zeros(self.machine.state_count)
        sums, counts = self._reward_sums[label], self._visit_counts[label]
        counts[state] += 1
        if reward or sums[state]:
            sums[state] += reward
            self._mean_rewards[label][state] = sums[state] / counts[state]
        if terminated and label not in self._terminal_labels:
            self._terminal_labels.add(label)
            self._outcome_cache.clear()

    def get_outcomes(self, label: str, next_label: str) -> Outcomes:
        """`next_label` must have been passed to `record_transition` before."""
        outcomes = self._outcome_cache.get((label, next_label))
        if outcomes is None:
            states = range(self.machine.state_count)
            outcomes = self._outcome_cache[label, next_label] = Outcomes(
                self._mean_rewards[next_label],
                np.array([self.machine.step(u, next_label) for u in states], np.int64),
                next_label in self._terminal_labels,
                np.array([next_label in self.compute_possible_labels(u, label) for u in states]),
            )
        return outcomes

    def compute_possible_labels(self, state: int, label: str) -> set[str]:
        """N(state, label), plus `label`, plus its successor if it has only one over all states.

        The set is empty if `label` has never had a successor. This follows the authors' code.
        """
        states = range(self.machine.state_count)
        by_state = [self._successors.get((u, label), set()) for u in states]
        all_successors = set[str]().union(*by_state)
        if not all_successors:
            return set()
        return {label} | (all_successors if len(all_successors) == 1 else by_state[state])

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._outcome_cache.clear()
        self._mean_rewards = {
            label: np.divide(sums, np.maximum(self._visit_counts[label], 1))
            for label, sums in self._reward_sums.items()
        }
