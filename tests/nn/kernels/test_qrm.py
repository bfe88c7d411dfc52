"""The DQRM kernel against the plain forms of its targets and loss."""

import numpy as np
import pytest

from mulligan.agents.lrm.ddqn import compute_double_dqn_targets
from mulligan.agents.lrm.dqrm import compute_dqrm_loss, compute_dqrm_targets
from mulligan.nn.kernels.qrm import OUTCOME_DTYPE, STEP_DTYPE, accumulate_td_errors

BATCH_SIZE, INPUT_COUNT, ACTION_COUNT, DISCOUNT = 40, 10, 3, 0.9


def sample_batch(state_count):
    """Inputs repeat within the batch, so that their gradients must be summed."""
    rng = np.random.default_rng(0)
    steps = np.zeros(BATCH_SIZE, STEP_DTYPE)
    steps["input"], steps["next_input"] = rng.integers(INPUT_COUNT, size=(2, BATCH_SIZE))
    steps["action"] = rng.integers(ACTION_COUNT, size=BATCH_SIZE)
    outcomes = np.zeros((BATCH_SIZE, state_count), OUTCOME_DTYPE)
    outcomes["reward"] = rng.normal(size=outcomes.shape)
    outcomes["next_state"] = rng.integers(state_count, size=outcomes.shape)
    outcomes["terminal"] = rng.random(outcomes.shape) < 0.3
    outcomes["possible"] = rng.random(outcomes.shape) < 0.7
    q = rng.standard_normal((INPUT_COUNT, 2 * state_count, ACTION_COUNT), np.float32)
    return steps, outcomes, q


def test_target_uses_online_argmax_and_target_value_of_next_machine_state():
    online, target = np.array([[[1, 0], [0, 1]]]), np.array([[[10, 20], [40, 30]]])
    outcomes = np.array([[(1, 1, False, True), (2, 0, True, True)]], OUTCOME_DTYPE)
    assert compute_dqrm_targets(online, target, outcomes, 0.5).tolist() == [[1 + 0.5 * 30, 2]]


@pytest.mark.parametrize("state_count", [1, 4])
def test_kernel_loss_and_gradient_match_plain_form(state_count):
    steps, outcomes, q = sample_batch(state_count)
    next_q_online, next_q_target = np.split(q[steps["next_input"]], 2, axis=1)
    targets = compute_dqrm_targets(next_q_online, next_q_target, outcomes, DISCOUNT)

    def compute_loss(q_online):
        q_taken = q_online[steps["input"], :, steps["action"]]
        return compute_dqrm_loss(q_taken, targets, outcomes["possible"])

    positions = np.tile(np.arange(INPUT_COUNT, dtype=np.uint16)[:, None], state_count)
    gradient = np.zeros((state_count, INPUT_COUNT, ACTION_COUNT), np.float32)
    loss = accumulate_td_errors(steps, outcomes, q, DISCOUNT, positions, gradient)

    q_online = q[:, :state_count].astype(float)
    assert loss == pytest.approx(compute_loss(q_online), rel=1e-5)
    # Central differences are exact for a quadratic loss.
    offsets = np.eye(q_online.size).reshape(-1, *q_online.shape)
    expected = [(compute_loss(q_online + d) - compute_loss(q_online - d)) / 2 for d in offsets]
    np.testing.assert_allclose(gradient.swapaxes(0, 1).ravel(), expected, atol=1e-5)


def test_double_dqn_is_dqrm_with_one_state():
    steps, outcomes, q = sample_batch(state_count=1)
    next_q, rewards, terminated = q[steps["next_input"]], outcomes["reward"], outcomes["terminal"]
    actual = compute_double_dqn_targets(
        next_q[:, 0], next_q[:, 1], rewards[:, 0], terminated[:, 0], DISCOUNT
    )
    expected = compute_dqrm_targets(next_q[:, :1], next_q[:, 1:], outcomes, DISCOUNT)
    np.testing.assert_allclose(actual, expected[:, 0])
