"""The nearest-class-mean classifier, on directions and on single numbers. It learns from the `known` rows."""

from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[Any]

_ROUNDING = 1e-4  # of a cosine; far above float32's


def _lengths(rows: Array) -> Array:
    lengths: Array = np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-12)
    return lengths


def _class_means(rows: Array, labels: Array, known: Array) -> Array:
    classes, weights = labels[known], 1 / np.bincount(labels[known]).astype(rows.dtype)
    means: Array = csr_array((weights[classes], (classes, np.flatnonzero(known))), (len(weights), len(rows))) @ rows
    return means


class ByNumber:
    """By distance, in a single column."""

    def __init__(self, rows: Array, labels: Array, known: Array) -> None:
        self._means, self._unseen, self._own = _class_means(rows, labels, known), rows[~known], labels[~known]

    def likeness(self) -> Array:
        """[unseen, class]"""
        closeness: Array = -np.abs(self._unseen - self._means.T)
        return closeness

    def right(self) -> Array:
        """For each unseen row, whether its own class is the nearest."""
        right: Array = self.likeness().argmax(axis=1) == self._own
        return right


class ByDirection:
    """By cosine, once the direction that all known rows share is taken out."""

    def __init__(self, rows: Array, labels: Array, known: Array) -> None:
        self._means, self._unseen, self._own = _class_means(rows, labels, known), rows[~known], labels[~known]
        centre = (np.bincount(labels[known]) / known.sum()).astype(rows.dtype) @ self._means
        self._means -= centre
        self._unseen -= centre
        self._mean_lengths, self._unseen_lengths = _lengths(self._means), _lengths(self._unseen)

    def likeness(self, rows: Array | slice = slice(None), classes: slice = slice(None)) -> Array:
        cosines: Array = self._unseen[rows] @ self._means[classes].T
        cosines /= self._mean_lengths[classes]
        cosines /= self._unseen_lengths[rows, None]
        return cosines

    def right(self) -> Array:
        """Under shuffled labels nearly every row loses to one of a few classes, and need not meet the rest."""
        own = np.einsum("ij,ij->i", self._unseen, self._means[self._own])
        own /= self._mean_lengths[self._own] * self._unseen_lengths
        few = slice(isqrt(len(self._means)))
        right: Array = own + _ROUNDING >= self.likeness(classes=few).max(axis=1)
        contenders = np.flatnonzero(right)
        right[contenders] = self.likeness(contenders).argmax(axis=1) == self._own[contenders]
        return right


Classifier = type[ByNumber] | type[ByDirection]
