"""A synthetic environment for the probes of control agents. No run imports it."""

from typing import Any

import gymnasium as gym
import numpy as np

from mulligan.tasks.control import Info


class RandomEnv(gym.Env[np.ndarray, np.int64]):
    """12 states sampled uniformly, Gaussian rewards, and random life losses and terminations."""

    def __init__(self, shape: tuple[int, ...], levels: int = 256) -> None:
        self.observation_space = gym.spaces.Box(0, levels - 1, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        self._states = np.random.default_rng(0).integers(0, levels, (12, *shape), np.uint8)

    def _sample_state(self) -> np.ndarray:
        state: np.ndarray = self._states[self.np_random.integers(len(self._states))]
        return state

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        return self._sample_state(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, Info]:
        sample, reward = self.np_random.random(), self.np_random.normal()
        return self._sample_state(), reward, sample < 0.1, False, {"life_lost": sample > 0.9}


class LabelledRandomEnv(RandomEnv):
    """Six binary features, with the labels and the reward machine that LRM agents require."""

    perfect_machine = ((0, "0", 1), (1, "1", 0))

    def __init__(self) -> None:
        super().__init__((6,), 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        state, info = super().reset(seed=seed)
        return state, info | {"label": str(state[0])}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, Info]:
        state, reward, terminated, truncated, info = super().step(action)
        return state, reward, terminated, truncated, info | {"label": str(state[0])}
