"""A2C: the synchronous form of advantage actor-critic (Mnih et al., 2016)."""

from torch import Tensor

from mulligan.agents.actor_critic.agent import ActorCriticAgent, compute_entropy
from mulligan.agents.actor_critic.rollout import Rollout, compute_advantages
from mulligan.agents.actor_critic.settings import A2cSettings


def compute_a2c_loss(
    action_log_probs: Tensor,
    values: Tensor,
    advantages: Tensor,
    entropy: Tensor,
    value_weight: float,
    entropy_weight: float,
) -> Tensor:
    """Policy gradient loss, plus squared value error, minus entropy bonus, averaged over steps."""
    returns = advantages + values.detach()
    losses = (
        -advantages * action_log_probs
        + value_weight * (returns - values).square()
        - entropy_weight * entropy
    )
    return losses.mean()


class A2c(ActorCriticAgent[A2cSettings]):
    def update(self, rollout: Rollout) -> None:
        settings, network, rollout = self.settings, self.network, self.normalizer.normalize(rollout)
        forward = network.forward(rollout)
        log_probs, critic = network.split_outputs(forward.outputs)
        values, next_values = critic[..., 0], network.compute_next_outputs(forward)[..., -1]
        loss = compute_a2c_loss(
            rollout.gather_actions(log_probs),
            values,
            compute_advantages(rollout, values, next_values, settings.discount, traces=1.0),
            compute_entropy(log_probs),
            settings.value_weight,
            settings.entropy_weight / self.normalizer.scale,
        )
        self.minimize_loss(forward, loss)
