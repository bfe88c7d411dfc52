import math

import pytest

from mulligan.machines.reward_machine import RewardMachine
from mulligan.machines.traces import Traces, compute_lrm_objective, count_successors


def test_repeats_are_compressed_and_empty_traces_dropped():
    assert list(Traces(["aabba", "", "c"])) == [("a", "b", "a"), ("c",)]


def test_storing_cue_in_state_lowers_objective():
    traces = Traces(["sawx", "sbwy", "sawx"])
    machine = RewardMachine([(0, "a", 1)])
    assert compute_lrm_objective(RewardMachine(), traces) == pytest.approx(6 * math.log(2))
    assert compute_lrm_objective(machine, traces) == pytest.approx(3 * math.log(2))
    assert count_successors(machine, traces)[1, "w"] == {"x": 2}


def test_state_dict_round_trip():
    restored = Traces()
    restored.load_state_dict(Traces(["ab", "ba"]).state_dict())
    restored.append("cc")
    assert list(restored) == [("a", "b"), ("b", "a"), ("c",)]


def test_compression_and_costs_match_authors_code(recordings):
    for recording in recordings:
        episodes = [
            [label for label, _, repeat in runs for _ in range(repeat)]
            for runs in recording["traces_rle"]
        ]
        compressed, uncompressed = Traces(episodes), Traces(episodes, compress=False)
        assert [list(trace) for trace in compressed] == recording["traces_compressed"]
        for reference in recording["machines"]:
            machine = RewardMachine(reference["transitions"])
            assert compute_lrm_objective(machine, compressed) == pytest.approx(
                reference["cost_compressed"], rel=1e-9
            )
            assert compute_lrm_objective(machine, uncompressed) == pytest.approx(
                reference["cost_uncompressed"], rel=1e-9
            )
