"""Word ids and the initial embedding table."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from mulligan.agents.corpus.batches import RaggedArray
from mulligan.tasks.corpus import Corpus, Words

PADDING, UNKNOWN = 0, 1
INITIAL_RANGE = 0.1


class Vocabulary:
    """The training words, followed by all other words that have a pretrained vector."""

    def __init__(self, corpus: Corpus[Any]) -> None:
        self._pretrained = corpus.vectors
        texts = (text for x in corpus.train.inputs for text in x.texts)
        words = dict.fromkeys(chain.from_iterable(texts))
        self._training_word_count = len(words)
        words |= dict.fromkeys(corpus.vectors.words if corpus.vectors else ())
        self.word_ids = {word: word_id for word_id, word in enumerate(words, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self.word_ids) + UNKNOWN + 1

    def encode(self, texts: Iterable[Words]) -> RaggedArray:
        """The word ids of each text. An empty text is encoded as `[UNKNOWN]`."""
        get_id = self.word_ids.get
        return RaggedArray([[get_id(w, UNKNOWN) for w in text] or [UNKNOWN] for text in texts])

    def make_embedding_table(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """One row per id. Pretrained vectors override `size`. PADDING and UNKNOWN are zero."""
        pretrained = self._pretrained
        table = np.zeros(
            (len(self), pretrained.values.shape[1] if pretrained else size), np.float32
        )
        training_rows = table[UNKNOWN + 1 :][: self._training_word_count]
        training_rows[:] = rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, training_rows.shape)
        if pretrained:
            table[[self.word_ids[word] for word in pretrained.words]] = pretrained.values
        return table
