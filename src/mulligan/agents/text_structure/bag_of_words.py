"""One-vs-rest logistic regression on tf-idf weights of word n-grams."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from mulligan.agents.corpus.agent import CorpusAgent, Diagnostics, Stage
from mulligan.agents.text_structure.settings import BagOfWordsSettings
from mulligan.tasks.corpus import Corpus, Prediction, Sentence

MAX_LOGIT = 30.0
"""The logit of a class that every training row has. A class that none has gets its negative."""


class BagOfWords(CorpusAgent[Sentence, BagOfWordsSettings]):
    saved = ("weights", "biases", "_fit_count")

    def __init__(self, settings: BagOfWordsSettings, corpus: Corpus[Sentence], seed: int) -> None:
        super().__init__(settings, corpus, seed)
        threadpool_limits(1)  # the solver's rounding would depend on the number of cores
        self._tf_idf = TfidfVectorizer(analyzer=self._extract_ngrams, sublinear_tf=True)
        self._features = self._tf_idf.fit_transform(corpus.train.inputs)
        self.weights = np.zeros((self._features.shape[1], len(corpus.classes)))
        self.biases = np.zeros(len(corpus.classes))
        self._fit_count = 0

    def _extract_ngrams(self, sentence: Sentence) -> list[str]:
        words, sizes = sentence.words, range(1, self.settings.longest + 1)
        return [" ".join(words[i : i + n]) for n in sizes for i in range(len(words) - n + 1)]

    def stages(self) -> Sequence[Stage]:
        return [Stage("fit", len(self.settings.fits), self._fit_next_model)]

    def _fit_next_model(self) -> dict[str, float]:
        alpha = 1 / self.settings.fits[self._fit_count]
        model = LogisticRegression(alpha=alpha, solver="newton-cg")
        for k in range(len(self.biases)):
            in_class = self.corpus.train.labels == k
            if in_class.all() or not in_class.any():
                self.biases[k] = MAX_LOGIT if in_class.any() else -MAX_LOGIT
            else:
                model.fit(self._features, in_class)
                self.weights[:, k], self.biases[k] = model.coef_[0], model.intercept_[0]
        self._fit_count += 1
        return {}

    def predict(self, inputs: Sequence[Sentence]) -> list[Prediction]:
        logits = self._tf_idf.transform(inputs) @ self.weights + self.biases
        labels, probabilities = logits.argmax(1).tolist(), softmax(log_expit(logits), axis=1)
        return list(map(Prediction, labels, probabilities, strict=True))

    def get_diagnostics(
        self, test: Sequence[Sentence], predictions: Sequence[Prediction]
    ) -> Diagnostics:
        return Diagnostics(metrics={"chosen_c": self.settings.fits[self._fit_count - 1]})
