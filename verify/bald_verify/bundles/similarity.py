"""Cosine on TF-IDF of character 3-5-grams within words, as scikit-learn's `char_wb` analyzer defines it."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import mul, truediv

from bald_verify.bundles.text import words

# Weights are whole numbers, so that no platform's logarithm or order of summing moves a pair across a threshold.
_WEIGHT_SCALE = 1 << 16
_LANE_BITS, _LANES = 64, 256

Match = tuple[str, str, float]


def _grams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[i : i + n] for n in (3, 4, 5) for i in range(len(padded) - n + 1)]


class Similarity:
    """Weights come from `texts`, and only those texts can be compared."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._words = {text: words(text) for text in set(texts)}
        self._grams = {word: _grams(word) for word in set(chain.from_iterable(self._words.values()))}
        self._counts = {
            text: Counter(chain.from_iterable(map(self._grams.__getitem__, parts)))
            for text, parts in self._words.items()
        }
        uses = Counter(chain.from_iterable(self._counts.values()))
        total = len(self._counts) + 1
        by_uses = {n: round((math.log(total / (n + 1)) + 1) ** 2 * _WEIGHT_SCALE) for n in set(uses.values())}
        self._weights = {gram: by_uses[n] for gram, n in uses.items()}
        self._norms = {
            text: math.sqrt(sum(map(mul, map(mul, c.values(), c.values()), map(self._weights.__getitem__, c)))) or 1
            for text, c in self._counts.items()
        }

    def cosine(self, first: str, second: str) -> float:
        a, b = self._counts[first], self._counts[second]
        dot = sum(a[gram] * b[gram] * self._weights[gram] for gram in a.keys() & b.keys())
        return dot / self._norms[second] / self._norms[first]

    def close(self, texts: Collection[str], targets: Sequence[str], threshold: float) -> Iterator[Match]:
        """Every (text, target, cosine) at or above the threshold."""
        for start in range(0, len(targets), _LANES):
            yield from self._close_to_few(texts, targets[start : start + _LANES], threshold)

    def _close_to_few(self, texts: Collection[str], targets: Sequence[str], threshold: float) -> Iterator[Match]:
        """Each target has one lane of a long integer, so that one addition serves all of them."""
        by_gram: dict[str, int] = {}
        for lane, target in enumerate(targets):
            for gram, count in self._counts[target].items():
                by_gram[gram] = by_gram.get(gram, 0) + (count * self._weights[gram] << lane * _LANE_BITS)
        by_word = {word: sum(filter(None, map(by_gram.get, grams))) for word, grams in self._grams.items()}
        lanes, norms = struct.Struct(f"<{len(targets)}Q"), [self._norms[target] for target in targets]
        for text in texts:
            dots = lanes.unpack(sum(map(by_word.__getitem__, self._words[text])).to_bytes(lanes.size, "little"))
            scaled, norm = list(map(truediv, dots, norms)), self._norms[text]
            if max(scaled) / norm >= threshold:
                yield from ((text, to, dot / norm) for to, dot in zip(targets, scaled) if dot / norm >= threshold)
