"""Q-learning updates for all states of a reward machine: tabular (QRM) and deep (DQRM).

The plain forms are in `mulligan.agents.lrm`: `tabular.compute_qrm_targets`,
`dqrm.compute_dqrm_targets` and `dqrm.compute_dqrm_loss`. In the DQRM kernels, network u is the
online network of state u, and network `state_count + u` is its target network.
"""

from typing import Any

import numpy as np
from numba import njit

STEP_DTYPE = np.dtype([("input", np.uint32), ("action", np.uint32), ("next_input", np.uint32)])
"""An environment step, with the ids of its network inputs."""
OUTCOME_DTYPE = np.dtype(
    [("reward", np.float32), ("next_state", np.uint16), ("terminal", bool), ("possible", bool)]
)
"""A step's outcome in one machine state."""


@njit(cache=True)
def apply_qrm_update(
    q_values: np.ndarray,
    action: int,
    next_q_values: np.ndarray,
    learning_rate: float,
    discount: float,
    reward: np.ndarray,
    next_state: np.ndarray,
    terminal: bool,
    possible: np.ndarray,
) -> None:
    """Update `q_values[state, action]` in place, in state order. `next_q_values` may alias it."""
    for state in range(len(q_values)):
        if possible[state]:
            next_value = 0.0 if terminal else next_q_values[next_state[state]].max()
            td_error = reward[state] + discount * next_value - q_values[state, action]
            q_values[state, action] += learning_rate * td_error


@njit(cache=True)
def accumulate_td_errors(
    steps: Any, outcomes: Any, q: Any, discount: float, queue_positions: Any, td_errors: Any
) -> float:
    """Return the DQRM loss, and add its gradient to `td_errors[state, queue position, action]`.

    `q` is indexed [input, network, action].
    """
    state_count = outcomes.shape[1]
    loss = np.float32(0)
    for i, step in enumerate(steps):
        for u in range(state_count):
            outcome = outcomes[i, u]
            if not outcome.possible:
                continue
            target = outcome.reward
            if not outcome.terminal:
                v, best_action = outcome.next_state, 0
                for action in range(1, q.shape[2]):
                    if q[step.next_input, v, action] > q[step.next_input, v, best_action]:
                        best_action = action
                target += np.float32(discount) * q[step.next_input, state_count + v, best_action]
            td_error = q[step.input, u, step.action] - target
            td_errors[u, queue_positions[step.input, u], step.action] += td_error
            loss += td_error * td_error
    return float(loss / 2)


@njit(cache=True)
def gather_batch(
    uniforms: Any, added_count: int, all_steps: Any, all_outcomes: Any, steps: Any, outcomes: Any
) -> None:
    """Copy one replay buffer entry to `steps` and `outcomes` per sample in [0, 1) of `uniforms`."""
    for i, uniform in enumerate(uniforms):
        index = int(uniform * min(added_count, len(all_steps)))
        steps[i] = all_steps[index]
        for u in range(outcomes.shape[1]):
            outcomes[i, u] = all_outcomes[index, u]


@njit(cache=True)
def enqueue_inputs(
    steps: Any,
    outcomes: Any,
    versions: Any,
    cached_versions: Any,
    queues: Any,
    queue_lengths: Any,
    queue_positions: Any,
    training_counts: Any,
) -> None:
    """Enqueue each (network, input) that `accumulate_td_errors` reads and that is not cached.

    The first `training_counts[u]` entries of queue u are those that receive a gradient.
    `queue_positions[input, u]` is set to their positions.
    """

    def enqueue_if_stale(network: int, input_id: int) -> bool:
        if cached_versions[input_id, network] == versions[network]:
            return False
        cached_versions[input_id, network] = versions[network]
        queues[network, queue_lengths[network]] = input_id
        queue_lengths[network] += 1
        return True

    state_count = outcomes.shape[1]
    queue_lengths[:] = 0
    for i, step in enumerate(steps):
        for u in range(state_count):
            if outcomes[i, u].possible and enqueue_if_stale(u, step.input):
                queue_positions[step.input, u] = queue_lengths[u] - 1
    for u in range(state_count):
        training_counts[u] = queue_lengths[u]
    for i, step in enumerate(steps):
        for u in range(state_count):
            outcome = outcomes[i, u]
            if outcome.possible and not outcome.terminal:
                enqueue_if_stale(outcome.next_state, step.next_input)
                enqueue_if_stale(state_count + outcome.next_state, step.next_input)
