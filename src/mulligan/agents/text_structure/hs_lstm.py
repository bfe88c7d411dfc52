"""HS-LSTM (Zhang, Huang and Zhao, 2018): a policy segments the sentence into phrases.

A word-level LSTM encodes each phrase, and a phrase-level biLSTM encodes the sentence.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mulligan.agents.corpus.agent import Diagnostics
from mulligan.agents.corpus.batches import iter_sorted_batches
from mulligan.agents.corpus.encoders import BiLstm, Encoder, Lstm, make_length_mask
from mulligan.agents.text_structure.classifier import Batch
from mulligan.agents.text_structure.settings import HsLstmSettings
from mulligan.agents.text_structure.structure_policy import (
    ActionSelector,
    Episodes,
    StructurePolicyClassifier,
)
from mulligan.nn.kernels.lstm_cell import ZERO_STATE, LstmStateTable
from mulligan.tasks.corpus import Prediction, Sentence, Tree

PHRASE_BATCH_SIZE = 128
"""Phrase lengths vary widely, so phrases are encoded in length-sorted batches."""


def compute_hs_lstm_reward(
    log_likelihood: Tensor, phrases_per_word: Tensor, penalty: float, class_count: int
) -> Tensor:
    """R = log P(gold | phrases) - penalty * K * (x + 0.1 / x - 0.6), as in the authors' code.

    x is `phrases_per_word` and K is `class_count`. The penalty term is minimal at x = 0.316.
    """
    x = phrases_per_word
    return log_likelihood - penalty * class_count * (x + 0.1 / x - 0.6)


def find_subtree_ends(tree: Tree, max_length: int) -> list[int]:
    """The index of the last word of each maximal subtree with at most `max_length` words."""
    spans = [(word, word) for word in range(len(tree) + 1)]
    ends = [len(tree)]
    for left, right in tree:
        first, last = spans[left][0], spans[right][1]
        spans.append((first, last))
        if last - first >= max_length:
            ends.append(spans[left][1])
    return ends


def _gather_rows(values: Tensor, indices: np.ndarray) -> Tensor:
    """`values[indices]`. Indices past the end are padding, and are clamped."""
    flat_indices = torch.from_numpy(indices.ravel()).clamp(max=len(values) - 1)
    return values.index_select(0, flat_indices).view(*indices.shape, -1)


class PhraseEncoder(Encoder):
    """The two-level encoder. `ends` is true at the last word of each phrase."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.output_size = 2 * units
        self.words, self.phrases = Lstm(input_size, units), BiLstm(units, units)

    def forward(self, inputs: Tensor, lengths: Tensor, ends: Tensor) -> Tensor:
        mask = make_length_mask(lengths, inputs.shape[1])
        words, stops = inputs[mask], ends[mask].nonzero()[:, 0].numpy() + 1
        sizes = np.diff(stops, prepend=0)
        batches = list(iter_sorted_batches(sizes, PHRASE_BATCH_SIZE))
        encoded = []
        for rows in batches:
            indices = (stops - sizes)[rows, None] + np.arange(sizes[rows].max())
            encoded.append(self.words(_gather_rows(words, indices), torch.from_numpy(sizes[rows])))
        phrases = _gather_rows(torch.cat(encoded), np.argsort(np.concatenate(batches)))
        counts = ends.sum(dim=1)
        indices = (counts.cumsum(0) - counts).numpy()[:, None] + np.arange(int(counts.max()))
        vectors: Tensor = self.phrases(_gather_rows(phrases, indices), counts)
        return vectors


class HsLstm(StructurePolicyClassifier[HsLstmSettings]):
    structure_key = "ends"

    @property
    def state_size(self) -> int:
        return 4 * self.settings.units

    def make_encoder(self, input_size: int) -> Encoder:
        return PhraseEncoder(input_size, self.settings.units)

    def make_initial_mask(self, batch: Batch) -> Tensor:
        ends = np.zeros(batch.word_ids.shape, bool)
        for row, x, length in zip(ends, batch.sentences, batch.lengths.tolist(), strict=True):
            size = self.settings.chunk or round(math.sqrt(length))
            if x.tree and not self.settings.chunk:
                row[find_subtree_ends(x.tree, size)] = True
            else:
                row[size - 1 : length : size] = row[length - 1] = True
        return torch.from_numpy(ends)

    def compute_reward(self, log_likelihood: Tensor, mask_fraction: Tensor) -> Tensor:
        penalty, class_count = self.settings.penalty, len(self.corpus.classes)
        return compute_hs_lstm_reward(log_likelihood, mask_fraction, penalty, class_count)

    def run_episodes(
        self, vectors: np.ndarray, indices: np.ndarray, mask: np.ndarray, act: ActionSelector
    ) -> Episodes:
        """The policy's state is the (cell, hidden) of the forward phrase-level LSTM, and that of
        the word-level LSTM after the word. The last word always ends a phrase."""
        encoder = cast(PhraseEncoder, self.network.encoder)
        modules = encoder.words, encoder.phrases.ahead, encoder.phrases.back
        word_lstm, forward_lstm, backward_lstm = (
            LstmStateTable(m.lstm, mask.size) for m in modules
        )
        word_state, forward_state, backward_state = np.full((3, len(indices)), ZERO_STATE)
        word_states, forward_states = np.empty_like(indices), np.empty_like(indices)
        ends, action_mask = np.empty_like(mask), np.pad(mask[:, 1:], ((0, 0), (0, 1)))
        for step, word in enumerate(indices.T):
            word_states[:, step] = word_state = word_lstm.step(word_state, vectors, word)
            forward_states[:, step] = forward_state
            action = act(step, forward_lstm.states[forward_state], word_lstm.states[word_state])
            ends[:, step] = end = np.where(action_mask[:, step], action, mask[:, step])
            phrases = word_lstm.hidden, word_state[end]
            forward_state[end] = forward_lstm.step(forward_state[end], *phrases)
            word_state[~action_mask[:, step] | end] = ZERO_STATE
        for end, word_state in zip(ends.T[::-1], word_states.T[::-1], strict=True):
            phrases = word_lstm.hidden, word_state[end]
            backward_state[end] = backward_lstm.step(backward_state[end], *phrases)
        states = (forward_lstm.states, forward_states), (word_lstm.states, word_states)
        outputs = forward_lstm.hidden[forward_state], backward_lstm.hidden[backward_state]
        return Episodes(states, ends, action_mask, ends, np.hstack(outputs))

    def get_diagnostics(
        self, test: Sequence[Sentence], predictions: Sequence[Prediction]
    ) -> Diagnostics:
        return Diagnostics(
            metrics={"phrase_length": 1 / self.compute_mask_fraction(predictions)},
            details={"examples": self.select_examples(test, predictions)},
        )
