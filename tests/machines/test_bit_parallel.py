import numpy as np
import pytest

from mulligan.machines.bit_parallel import MAX_NODES, UNITS_PER_NAT, BitParallelEvaluator
from mulligan.machines.reward_machine import RewardMachine
from mulligan.machines.traces import Traces, compute_lrm_objective


def test_costs_are_correct_when_node_table_overflows():
    rng = np.random.default_rng(0)
    label_count, state_count, machine_count = 40, 8, 70
    trace = [0, *rng.integers(1, label_count, 3 * MAX_NODES).tolist()]
    table = np.array(
        [np.arange(state_count), *(rng.permutation(state_count) for _ in range(label_count - 1))]
    )
    table = table.astype(np.uint8)
    changed = rng.integers(1, label_count, machine_count)
    rows = np.array([rng.permutation(state_count) for _ in changed], np.uint8)
    costs = BitParallelEvaluator(
        np.array([*trace, label_count], np.uint8), label_count, state_count
    ).compute_costs(table, changed, rows)

    traces = Traces([map(str, trace)], compress=False)
    for k in (0, 31, 32, 63, 64, 69):
        modified = table.copy()
        modified[changed[k]] = rows[k]
        machine = RewardMachine(
            (u, str(label), int(v)) for (label, u), v in np.ndenumerate(modified)
        )
        assert costs[k] / UNITS_PER_NAT == pytest.approx(
            compute_lrm_objective(machine, traces), rel=1e-9
        )


@pytest.mark.parametrize(("a", "b"), [(2, 2), (2, 3), (3, 3), (2, 5), (3, 5), (2, 7), (3, 7)])
def test_mathematically_equal_costs_are_bitwise_equal(a, b):
    def compute_step_cost(successor_count):
        stream = [x for n in range(successor_count) for x in (0, n + 1, successor_count + 1)]
        table = np.zeros((successor_count + 1, 1), np.uint8)
        evaluator = BitParallelEvaluator(np.array(stream, np.uint8), successor_count + 1, 1)
        return evaluator.compute_costs(table, np.array([0]), table[:1])[0] // successor_count

    assert compute_step_cost(a * b) == compute_step_cost(a) + compute_step_cost(b) > 0
