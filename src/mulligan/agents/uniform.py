"""The random baseline."""

import numpy as np

from mulligan.agents.control import Policy, StepAgent
from mulligan.settings import Settings


class Uniform(StepAgent[Settings]):
    """Takes uniformly random actions."""

    def act(self, observation: np.ndarray) -> int:
        return int(self.rng.random() * self.arena.actions)

    def policy(self, rng: np.random.Generator) -> Policy:
        return lambda observation: (int(rng.random() * self.arena.actions), None)
