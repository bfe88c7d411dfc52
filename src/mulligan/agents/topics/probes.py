"""The first updates of the state network and of the policy, for the regression gate."""

from dataclasses import replace

import numpy as np
import torch

from mulligan.agents.corpus.probe import (
    ROW_COUNT,
    WORDS,
    make_probe_corpus,
    run_first_epochs,
    sample_words,
)
from mulligan.agents.topics.hlstm import Hlstm
from mulligan.agents.topics.settings import HlstmSettings, TopicRlSettings
from mulligan.agents.topics.topic_rl import TopicRl
from mulligan.tasks.corpus import Dialogue


def _sample_dialogue(id: str, rng: np.random.Generator) -> Dialogue:
    return Dialogue(id, tuple(sample_words(rng) for _ in range(rng.integers(3, 8))))


DIALOGUES = replace(make_probe_corpus(_sample_dialogue), keywords=tuple((w,) for w in WORDS[:3]))
ONE_BATCH = {"least_batches": 1}


def probe_hlstm(
    settings: HlstmSettings, code: type[Hlstm[HlstmSettings]] = Hlstm
) -> dict[str, np.ndarray]:
    agent = code(settings.model_copy(update=ONE_BATCH), DIALOGUES, seed=0)
    return run_first_epochs(agent) | {"labels": agent.labels.to(torch.float32).numpy()}


def probe_topic_rl(
    settings: TopicRlSettings, code: type[TopicRl] = TopicRl
) -> dict[str, np.ndarray]:
    """An untrained network's states are nearly equal, so the policy also trains on random ones."""
    agent = code(settings.model_copy(update=ONE_BATCH), DIALOGUES, seed=0)
    arrays = run_first_epochs(agent)
    shape = (agent.train_set.utterance_count, settings.units)
    states = torch.from_numpy(np.random.default_rng(0).normal(0.3, 1, shape).astype(np.float32))
    ids, mask = agent.train_set.make_batch(np.arange(ROW_COUNT))
    greedy = agent.policy.run_episodes(states[ids])
    before = agent.policy.compute_log_probs(states[ids], mask, greedy)
    reward = np.array([agent.train_policy(states)], np.float32)
    change = agent.policy.compute_log_probs(states[ids], mask, greedy) - before
    return arrays | {"distinct/reward": reward, "distinct/change": change.detach().numpy()}
