from mulligan.machines.reward_machine import RewardMachine


def test_unlisted_pairs_are_self_loops_and_first_label_is_skipped():
    machine = RewardMachine([(0, "a", 1), (1, "b", 2)])
    assert machine.run("abacb") == [0, 0, 1, 1, 2]
    assert machine.run("") == []


def test_equality_ignores_order_and_self_loops():
    machine = RewardMachine([[1, "b", 0], [3, "a", 3], [0, "a", 1]])
    assert machine == RewardMachine([(0, "a", 1), (1, "b", 0)])
    assert machine != RewardMachine([(0, "a", 1)])
    assert machine.state_count == 2


def test_renumbering_removes_gaps_and_preserves_order():
    machine = RewardMachine([(0, "a", 7), (7, "b", 3)]).renumber_states()
    assert machine.transitions == ((0, "a", 2), (2, "b", 1))
    assert machine.state_count == 3
