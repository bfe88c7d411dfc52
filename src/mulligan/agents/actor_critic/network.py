"""The network of all three baselines: observation -> LSTM -> policy and critic.

Losses are torch functions of its outputs. The compiled LSTM backpropagates their gradient.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mulligan.agents.actor_critic.rollout import Rollout
from mulligan.nn.kernels import lstm_sequence
from mulligan.state import State

POLICY_INIT_SCALE = 0.01
"""Gain of the policy head's initial weights. A small gain gives an almost uniform policy."""


@dataclass(frozen=True)
class ForwardOutput:
    """A network's outputs on a rollout, with the activations for the backward pass."""

    rollout: Rollout
    outputs: Tensor
    lstm_states: np.ndarray
    gates: np.ndarray


class LstmNetwork:
    """The outputs are one logit per action, then the critic's values."""

    def __init__(
        self,
        input_size: int,
        width: int,
        action_count: int,
        value_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.action_count = action_count
        self._lstm_shape = (input_size + width + 1, 4 * width)
        self._head_shape = (action_count + value_count, width + 1)
        size = int(np.prod(self._lstm_shape) + np.prod(self._head_shape))
        self.weights = torch.zeros(size)
        self._gradient = torch.zeros(size)
        self.lstm_weights, self.head = self._split_weights(self.weights)
        self._d_lstm_weights, self._d_head = self._split_weights(self._gradient)
        self.lstm_weights[:input_size] = _sample_orthogonal(input_size, 4 * width, rng)
        self.lstm_weights[input_size:-1] = _sample_orthogonal(width, 4 * width, rng)
        self.head[:action_count, :-1] = POLICY_INIT_SCALE * _sample_orthogonal(
            action_count, width, rng
        )
        self.head[action_count:, :-1] = _sample_orthogonal(value_count, width, rng)

    def _split_weights(self, flat: Tensor) -> tuple[np.ndarray, np.ndarray]:
        lstm_weights, head = np.split(flat.numpy(), [np.prod(self._lstm_shape)])
        return lstm_weights.reshape(self._lstm_shape), head.reshape(self._head_shape)

    def step(
        self, observations: np.ndarray, episode_starts: np.ndarray, lstm_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs and next LSTM state for one observation per environment."""
        outputs, lstm_states, _ = lstm_sequence.forward(
            self.lstm_weights, self.head, observations[:, None], episode_starts[:, None], lstm_state
        )
        return outputs[:, 0], lstm_states.reshape(lstm_state.shape)

    def forward(self, rollout: Rollout) -> ForwardOutput:
        outputs, lstm_states, gates = lstm_sequence.forward(
            self.lstm_weights,
            self.head,
            rollout.observations,
            rollout.episode_starts,
            rollout.lstm_state,
        )
        return ForwardOutput(
            rollout, torch.from_numpy(outputs).requires_grad_(), lstm_states, gates
        )

    def compute_next_outputs(self, forward: ForwardOutput) -> Tensor:
        """The outputs at the next step of the same episode. Undefined at terminal steps."""
        truncated, observations = forward.rollout.truncated, forward.rollout.bootstrap_observations
        outputs = np.roll(forward.outputs.detach().numpy(), -1, axis=1)
        episode_starts = np.zeros(len(observations), bool)
        outputs[truncated], _ = self.step(
            observations, episode_starts, forward.lstm_states[truncated]
        )
        return torch.from_numpy(outputs)

    def split_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's log-probabilities and the critic's values."""
        return outputs[..., : self.action_count].log_softmax(-1), outputs[..., self.action_count :]

    def compute_gradient(self, forward: ForwardOutput, loss: Tensor) -> Tensor:
        """The weight gradient of a `loss` of `forward.outputs`. The next call overwrites it."""
        (d_outputs,) = torch.autograd.grad(loss, forward.outputs)
        rollout = forward.rollout
        self._gradient.zero_()
        lstm_sequence.backward(
            self.lstm_weights,
            self.head,
            rollout.observations,
            rollout.episode_starts,
            rollout.lstm_state,
            forward.lstm_states,
            forward.gates,
            d_outputs.contiguous().numpy(),
            self._d_lstm_weights,
            self._d_head,
        )
        return self._gradient

    def state_dict(self) -> State:
        return {"weights": self.weights}

    def load_state_dict(self, state: State) -> None:
        self.weights.copy_(state["weights"])


def _sample_orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    return torch.nn.init.orthogonal_(torch.empty(rows, columns), generator=generator).numpy()
