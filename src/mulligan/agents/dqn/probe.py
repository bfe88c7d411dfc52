"""The regression gate's probe: the first updates after random actions in a synthetic task."""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import huber_loss

from mulligan.agents.dqn.agent import Dqn
from mulligan.agents.dqn.settings import DqnSettings
from mulligan.agents.random_env import RandomEnv
from mulligan.nn.replay_buffers import RETURN
from mulligan.tasks.control import Arena
from mulligan.tasks.settings import ControlSettings

STEP_COUNT = 200
OVERRIDES = {
    "device": "cpu",
    "precision": "float32",
    "learning_starts": STEP_COUNT,
    "batch_size": 16,
}


def _run_first_updates(
    code: type[Dqn], settings: DqnSettings, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    arena = Arena(partial(RandomEnv, shape), ControlSettings(episode_steps=8), 2 * STEP_COUNT, 0)
    agent = code(settings, arena, 0)
    learner, online = agent.learner, agent.learner.online
    noise = agent.rng.normal(0, 0.03, len(online.weights))
    learner.target.load_state_dict({"weights": online.weights + torch.from_numpy(noise)})
    agent.learn(STEP_COUNT)
    agent.update()  # so that the measured update uses priorities and non-zero Adam moments

    initial_weights = online.weights.clone()
    result = agent.update()
    q_taken, targets = result.q_taken, result.targets
    gradients = online.split_parameters(online.gradient)
    # Projected on the gradient, so that the sign of Adam's step for near-zero entries is ignored.
    projected_step = (online.weights - initial_weights) * online.gradient / settings.learning_rate
    return {
        "values": q_taken.numpy().ravel(),
        "targets": targets.numpy().ravel(),
        "remembered": learner.transitions[:, RETURN].nan_to_num(0).numpy(),
        "td_loss": huber_loss(q_taken, targets).numpy().ravel(),
        "gradient_norms": np.array([part.norm().item() for part in gradients]),
        "gradient_of_outputs": gradients[-1].numpy(),
        "update": np.array([part.sum().item() for part in online.split_parameters(projected_step)]),
    }


def probe_dqn(settings: DqnSettings, code: type[Dqn] = Dqn) -> dict[str, np.ndarray]:
    settings = settings.model_copy(update=OVERRIDES)
    return {
        f"{kind}_{name}": array
        for kind, shape in (("vector", (6,)), ("image", (44, 44, 2)))
        for name, array in _run_first_updates(code, settings, shape).items()
    }
