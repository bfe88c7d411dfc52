"""The regression probe shared by corpus agents. No run imports this module.

Weights are seeded by parameter name, and records are keyed by attribute name. Renaming a parameter
therefore changes the gate's values, and renaming a network attribute changes its keys.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mulligan.agents.corpus.agent import CorpusAgent
from mulligan.nn.lazy_adam import LazyAdam
from mulligan.tasks.corpus import Corpus, Input, Split, Words, WordVectors

WORDS = tuple("abcdefghijkl")
CLASSES = ("first", "second", "third")
ROW_COUNT = 6
LEARNING_RATE, EPSILON = 0.5, 1.0
"""With these, Adam's first step is a smooth function of the gradient, instead of its sign."""


def sample_words(rng: np.random.Generator) -> Words:
    return tuple(WORDS[index] for index in rng.integers(len(WORDS), size=rng.integers(3, 9)))


def make_probe_corpus[X: Input](make_input: Callable[[str, np.random.Generator], X]) -> Corpus[X]:
    """One batch of `make_input(id, rng)`. Row i has the label i % 3."""
    rng = np.random.default_rng(0)
    inputs = [make_input(str(row), rng) for row in range(ROW_COUNT)]
    split = Split(inputs, np.arange(ROW_COUNT) % len(CLASSES))
    vectors = WordVectors(WORDS, rng.normal(size=(len(WORDS), 8)).astype(np.float32))
    return Corpus(CLASSES, split, split, vectors=vectors)


def _make_rng(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _reinitialize_weights(network: nn.Module) -> None:
    """Seeds each weight by its name, so copies of a network stay equal. Skips word embeddings."""
    for name, weight in network.named_parameters():
        module = network.get_submodule(name.rpartition(".")[0])
        if not getattr(module, "sparse", False):
            fan_in = weight[0].numel() if weight.dim() > 1 else 100
            values = _make_rng(name).normal(0, fan_in**-0.5, tuple(weight.shape))
            weight.data.copy_(torch.from_numpy(values))


def _copy_weights(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: w.detach().double().numpy() for name, w in network.named_parameters()}


def _summarize_update(name: str, update: np.ndarray) -> Sequence[float]:
    """The norm of `update`, and its inner product with a fixed random direction."""
    direction = _make_rng(f"{name} direction").normal(size=update.shape)
    return float(np.linalg.norm(update)), float((update * direction).sum())


def run_first_epochs(agent: CorpusAgent[Any, Any]) -> dict[str, np.ndarray]:
    """Runs one epoch of each stage. Returns its metrics and a summary of each weight's update.

    Networks and optimizers are discovered among the attributes of `agent`.
    """
    attributes = sorted(vars(agent).items())
    networks = {name: value for name, value in attributes if isinstance(value, nn.Module)}
    optimizers = [value for _, value in attributes if isinstance(value, LazyAdam)]
    arrays: dict[str, Any] = {"rates": [o.learning_rate for o in optimizers]} if optimizers else {}
    for optimizer in optimizers:
        optimizer.learning_rate, optimizer.epsilon = LEARNING_RATE, EPSILON
    for network in networks.values():
        _reinitialize_weights(network)
    for stage in (stage for stage in agent.stages() if stage.epochs):
        if stage.begin:
            stage.begin()
        before = {name: _copy_weights(network) for name, network in networks.items()}
        arrays |= {f"{stage.name}/{name}": [value] for name, value in stage.epoch().items()}
        for name, network in networks.items():
            arrays[f"{stage.name}/{name} update"] = [
                _summarize_update(key, after - before[name][key])
                for key, after in _copy_weights(network).items()
            ]
    predictions = agent.predict(agent.corpus.dev.inputs)
    if rows := [p.probabilities.ravel() for p in predictions if p.probabilities is not None]:
        arrays["probabilities"] = np.concatenate(rows)
    return {name: np.asarray(values, np.float32) for name, values in arrays.items()}


def make_probe[X: Input](
    agent_type: type[CorpusAgent[X, Any]], corpus: Corpus[X]
) -> Callable[..., dict[str, np.ndarray]]:
    return lambda settings, code=agent_type: run_first_epochs(code(settings, corpus, seed=0))
