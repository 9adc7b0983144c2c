"""A multinomial naive Bayes classifier of texts, with add-one smoothing."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter, defaultdict
from pathlib import Path


def words(text: str) -> list[str]:
    return re.findall(r"\w{3,}", text.lower())


class Classifier:
    def __init__(self, examples: list[tuple[str, str]]) -> None:
        self._texts = Counter(label for label, _ in examples)
        self._words: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for label, text in examples:
            self._words[label].update(words(text))
        self._vocabulary = {word for counts in self._words.values() for word in counts}

    @classmethod
    def train(cls, path: Path) -> Classifier:
        """Learns from a table with the columns `label` and `text`."""
        with path.open(newline="", encoding="utf-8") as file:
            return cls([(row["label"], row["text"]) for row in csv.DictReader(file)])

    def predict(self, text: str) -> tuple[str, float]:
        """The likeliest label, and its probability under the model."""
        known = [word for word in words(text) if word in self._vocabulary]
        scores = {label: self._log_likelihood(label, known) for label in self._texts}
        best = max(scores, key=lambda label: scores[label])
        return best, 1 / sum(math.exp(score - scores[best]) for score in scores.values())

    def _log_likelihood(self, label: str, known: list[str]) -> float:
        counts = self._words[label]
        total = sum(counts.values()) + len(self._vocabulary)
        return math.log(self._texts[label]) + sum(math.log((counts[word] + 1) / total) for word in known)
