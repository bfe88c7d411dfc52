"""The first updates of the relation classifiers and the selector, for the regression gate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mulligan.agents.corpus.probe import (
    ROW_COUNT,
    make_probe,
    make_probe_corpus,
    run_first_epochs,
    sample_words,
)
from mulligan.agents.relations.cnn import RelationCnn
from mulligan.agents.relations.multi_instance import CnnAtt, CnnMax
from mulligan.agents.relations.selector import (
    CnnRl,
    PerfectSelection,
    ProbableSelection,
    RandomSelection,
)
from mulligan.tasks.corpus import Mention, Split


def _sample_mention(id: str, rng: np.random.Generator) -> Mention:
    before, between = sample_words(rng)[3:], sample_words(rng)
    tail = len(before) + 2 + len(between)
    words = (*before, "a", "b", *between, "c", "d")
    return Mention(id, words, (len(before), len(before) + 2), (tail, tail + 1))


_CORPUS = make_probe_corpus(_sample_mention)
MENTIONS = replace(
    _CORPUS,
    train=Split(_CORPUS.train.inputs, np.array([0, 1, 0, 2, 1, 0])),
    truth=lambda: {"right": {x.id: x.id not in ("1", "2") for x in _CORPUS.train.inputs}},
)
"""Three bags, of sizes 3, 2 and 1."""


def _make_selector_probe(agent_type: type[CnnRl]) -> Callable[..., dict[str, np.ndarray]]:
    """The probe's large steps saturate the policy, which then keeps all rows or none. One more
    round follows with logits near zero, so that the CNN trains on a proper subset."""

    def run_probe(settings: Any, code: type[CnnRl] = agent_type) -> dict[str, np.ndarray]:
        agent = code(settings, MENTIONS, seed=0)
        arrays = run_first_epochs(agent)
        with torch.no_grad():
            for weight in agent.policy.parameters():
                weight.mul_(0.05)
            agent.policy.history.zero_()
            base_logits, _ = agent.policy(agent.get_features(), np.arange(ROW_COUNT)[None])
            agent.policy.bias.sub_(base_logits.mean())
        agent.policy_optimizer.learning_rate = 1e-5
        extra = {name: [value] for name, value in agent.run_round().items()}
        extra["rows"] = agent.kept.tolist()
        extra["likelihoods"] = agent.get_features().log_likelihoods.tolist()
        return arrays | {f"unsaturated/{k}": np.array(v, np.float32) for k, v in extra.items()}

    return run_probe


probe_relation_cnn = make_probe(RelationCnn, MENTIONS)
probe_cnn_max = make_probe(CnnMax, MENTIONS)
probe_cnn_att = make_probe(CnnAtt, MENTIONS)
probe_cnn_rl = _make_selector_probe(CnnRl)
probe_select_random = _make_selector_probe(RandomSelection)
probe_select_probable = make_probe(ProbableSelection, MENTIONS)
probe_select_perfect = make_probe(PerfectSelection, MENTIONS)
