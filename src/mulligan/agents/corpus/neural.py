"""The base class of corpus agents that train torch networks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]
from torch import Tensor, nn

from mulligan.agents.corpus.agent import CorpusAgent
from mulligan.agents.corpus.batches import RaggedArray, iter_sorted_batches
from mulligan.agents.corpus.settings import NetworkSettings
from mulligan.agents.corpus.vocabulary import PADDING, Vocabulary
from mulligan.tasks.corpus import Corpus, Input, Prediction

INFERENCE_BATCH_SIZE = 128
Dropout = Callable[[Tensor], Tensor]


class NeuralAgent[X: Input, N: NetworkSettings](CorpusAgent[X, N]):
    """Uses torch's generator only to initialize weights: checkpoints do not save its state."""

    def __init__(self, settings: N, corpus: Corpus[X], seed: int) -> None:
        super().__init__(settings, corpus, seed)
        torch.set_num_threads(1)
        threadpool_limits(1)
        # Freeing a 30 MB block raises glibc's mmap threshold, so batches reuse heap memory.
        np.empty(30 << 20, np.uint8)
        torch.manual_seed(seed)
        self.vocabulary = Vocabulary(corpus)
        self.dropout = _make_dropout(1 - settings.dropout, self.rng)
        """The identity under `torch.no_grad`, so networks need no train or eval mode."""

    def make_embedding(self) -> nn.Embedding:
        """Trainable word vectors. Gradients are sparse, so an update touches only its words."""
        table = self.vocabulary.make_embedding_table(self.settings.embedding, self.rng)
        embedding: nn.Embedding = nn.Embedding.from_pretrained(
            torch.from_numpy(table), freeze=False, padding_idx=PADDING, sparse=True
        )
        return embedding


def _make_dropout(keep_probability: float, rng: np.random.Generator) -> Dropout:
    """Returns a closure, not a module, so that deep copies of a network share `rng`."""

    def apply_dropout(values: Tensor) -> Tensor:
        if keep_probability == 1 or not torch.is_grad_enabled():
            return values
        mask = rng.random(tuple(values.shape), np.float32) < keep_probability
        return values * torch.from_numpy(mask * np.float32(1 / keep_probability))

    return apply_dropout


def make_padded_batch(sequences: RaggedArray, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """The sequences `rows`, zero-padded, and their lengths."""
    return torch.from_numpy(sequences.pad_rows(rows)), torch.from_numpy(sequences.lengths[rows])


@torch.no_grad()
def map_batches(lengths: np.ndarray, compute: Callable[[np.ndarray], Tensor]) -> Tensor:
    """Calls `compute` on batches of indices into `lengths`. Returns its rows in index order."""
    batches = list(iter_sorted_batches(lengths, INFERENCE_BATCH_SIZE))
    return torch.cat([compute(rows) for rows in batches])[np.argsort(np.concatenate(batches))]


def make_predictions(logits: Tensor) -> list[Prediction]:
    """The argmax and the softmax of each row of `logits`."""
    if not logits.isfinite().all():
        raise FloatingPointError("the network's outputs are not finite")
    labels: Sequence[int] = logits.argmax(1).tolist()
    return list(map(Prediction, labels, logits.softmax(1).numpy(), strict=True))
