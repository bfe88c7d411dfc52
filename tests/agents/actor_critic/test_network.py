"""The compiled LSTM against torch's own."""

import numpy as np
import pytest
import torch

from mulligan.agents.actor_critic.network import LstmNetwork
from mulligan.agents.actor_critic.rollout import Rollout

ENV_COUNT, STEP_COUNT, INPUT_SIZE, WIDTH, ACTION_COUNT = 3, 9, 11, 20, 4


def create_example(scale):
    rng = np.random.default_rng(0)
    network = LstmNetwork(INPUT_SIZE, WIDTH, ACTION_COUNT, 1, rng)
    network.weights += torch.from_numpy(rng.normal(0, 0.1, len(network.weights)))
    shape = (ENV_COUNT, STEP_COUNT, INPUT_SIZE)
    rollout = Rollout._make([None] * len(Rollout._fields))._replace(
        observations=np.float32(rng.normal(0, scale, shape) * (rng.random(shape) < 0.5)),
        episode_starts=rng.random(shape[:2]) < 0.25,
        lstm_state=np.float32(rng.normal(0, 0.5, (ENV_COUNT, 2, WIDTH))),
    )
    return network, rollout


def compute_torch_outputs(weights, rollout):
    cell = weights[: (INPUT_SIZE + WIDTH + 1) * 4 * WIDTH].view(-1, 4, WIDTH)
    cell = cell[:, [0, 1, 3, 2]].flatten(1)  # torch has the output gate last
    head = weights[cell.numel() :].view(-1, WIDTH + 1)
    parts = {
        "weight_ih": cell[:INPUT_SIZE].T,
        "weight_hh": cell[INPUT_SIZE:-1].T,
        "bias_ih": cell[-1],
    }
    parts["bias_hh"] = torch.zeros_like(cell[-1])
    lstm = torch.nn.LSTMCell(INPUT_SIZE, WIDTH)
    hidden, state = torch.from_numpy(rollout.lstm_state).double().unbind(1)
    outputs = []
    for t in range(STEP_COUNT):
        mask = torch.from_numpy(~rollout.episode_starts[:, t, None])
        inputs = torch.from_numpy(rollout.observations[:, t]).double()
        lstm_state = (hidden * mask, state * mask)
        hidden, state = torch.func.functional_call(lstm, parts, (inputs, lstm_state))
        outputs.append(hidden @ head[:, :-1].T + head[:, -1])
    return torch.stack(outputs, 1)


@pytest.mark.parametrize("scale", [1, 30], ids=["moderate", "saturated"])
def test_outputs_and_gradients_match_torch(scale):
    network, rollout = create_example(scale)
    weights = network.weights.double().requires_grad_()
    expected = compute_torch_outputs(weights, rollout)
    expected.sin().mean().backward()

    for _ in range(2):  # the second gradient must not add to the first
        forward = network.forward(rollout)
        gradient = network.compute_gradient(forward, forward.outputs.sin().mean())
        np.testing.assert_allclose(forward.outputs.detach(), expected.detach(), atol=2e-5)
        np.testing.assert_allclose(gradient, weights.grad, atol=2e-6, rtol=1e-3)


def test_initial_policy_is_almost_uniform():
    network = LstmNetwork(INPUT_SIZE, WIDTH, ACTION_COUNT, 1, np.random.default_rng(0))
    log_probs, _ = network.split_outputs(network.forward(create_example(1)[1]).outputs.detach())
    np.testing.assert_allclose(log_probs.exp(), 1 / ACTION_COUNT, atol=0.01)
