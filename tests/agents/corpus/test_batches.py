import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mulligan.agents.corpus.batches import MAX_BATCH_TOKENS, RaggedArray, make_shuffled_batches
from mulligan.agents.corpus.neural import map_batches
from mulligan.agents.corpus.vocabulary import Vocabulary
from mulligan.tasks.corpus import Corpus, Sentence, Split, WordVectors


@given(st.lists(st.integers(1, 10_000), min_size=1, max_size=90), st.integers(1, 9))
def test_batches_partition_the_rows_and_have_bounded_size(lengths, batch_size):
    lengths = np.array(lengths)
    batches = make_shuffled_batches(lengths, batch_size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(1 <= len(rows) <= batch_size for rows in batches)
    assert all((len(rows) - 1) * lengths[rows].max() <= MAX_BATCH_TOKENS for rows in batches)


def test_padding_overhead_is_under_ten_percent():
    lengths = np.random.default_rng(0).integers(1, 50, 2000)
    batches = make_shuffled_batches(lengths, 50, np.random.default_rng(0))
    assert sum(len(rows) * lengths[rows].max() for rows in batches) < 1.1 * lengths.sum()


def test_rows_are_zero_padded():
    sequences = RaggedArray([[1], [2, 3, 4], [5, 6]])
    assert sequences.pad_rows(np.array([2, 0])).tolist() == [[5, 6], [1, 0]]


def test_map_batches_preserves_row_order():
    lengths = np.random.default_rng(0).integers(1, 30, 300)
    assert map_batches(lengths, torch.from_numpy).tolist() == list(range(300))


def test_word_absent_from_training_has_its_pretrained_vector_or_zero():
    train = Split([Sentence("1", ("new", "old"))])
    vectors = WordVectors(["later", "old"], np.array([[1, 2], [3, 4]], np.float32))
    vocabulary = Vocabulary(Corpus((), train, train, vectors=vectors))
    ids = vocabulary.encode([("old", "later", "never", "new")]).pad_rows(np.array([0]))[0]
    *fixed, random = vocabulary.make_embedding_table(50, np.random.default_rng(0))[ids].tolist()
    assert fixed == [[3, 4], [1, 2], [0, 0]]
    assert 0 < np.abs(random).max() <= 0.1
