"""The sentence classifiers' first updates, for the regression gate."""

import numpy as np

from mulligan.agents.corpus.probe import (
    make_probe,
    make_probe_corpus,
    run_first_epochs,
    sample_words,
)
from mulligan.agents.text_structure import baselines
from mulligan.agents.text_structure.bag_of_words import BagOfWords
from mulligan.agents.text_structure.hs_lstm import HsLstm
from mulligan.agents.text_structure.id_lstm import IdLstm, RandomDeletion
from mulligan.agents.text_structure.settings import BagOfWordsSettings
from mulligan.tasks.corpus import Sentence


def _sample_parsed_sentence(id: str, rng: np.random.Generator) -> Sentence:
    words = sample_words(rng)
    nodes, pairs = list(range(len(words))), []
    while len(nodes) > 1:
        left = int(rng.integers(len(nodes) - 1))
        pairs.append((nodes[left], nodes[left + 1]))
        nodes[left : left + 2] = [len(words) + len(pairs) - 1]
    return Sentence(id, words, tuple(pairs))


def _sample_sentence(id: str, rng: np.random.Generator) -> Sentence:
    return Sentence(id, sample_words(rng))


SENTENCES = make_probe_corpus(_sample_sentence)
PARSED = make_probe_corpus(_sample_parsed_sentence)
PARTLY_PARSED = make_probe_corpus(
    lambda id, rng: (_sample_parsed_sentence if int(id) % 2 else _sample_sentence)(id, rng)
)


def probe_bag_of_words(
    settings: BagOfWordsSettings, code: type[BagOfWords] = BagOfWords
) -> dict[str, np.ndarray]:
    agent = code(settings, SENTENCES, seed=0)
    return run_first_epochs(agent) | {"weights": agent.weights.astype(np.float32)}


probe_lstm = make_probe(baselines.LstmClassifier, SENTENCES)
probe_bilstm = make_probe(baselines.BiLstmClassifier, SENTENCES)
probe_cnn = make_probe(baselines.CnnClassifier, SENTENCES)
probe_self_attention = make_probe(baselines.SelfAttentionClassifier, SENTENCES)
probe_tree_lstm = make_probe(baselines.TreeLstmClassifier, PARSED)
probe_id_lstm = make_probe(IdLstm, SENTENCES)
probe_random_deletion = make_probe(RandomDeletion, SENTENCES)
probe_hs_lstm = make_probe(HsLstm, PARTLY_PARSED)
