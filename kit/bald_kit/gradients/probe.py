"""How well bundle vectors tell behaviours apart, by the simplest classifier: the nearest class mean.

An example is in exactly one bundle, so a bundle that is left out of the means consists of unseen examples.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from bald_kit.gradients.bundle_set import Listed
from bald_kit.gradients.class_means import Array, ByDirection, ByNumber, Classifier

_FOLDS = 5


class Scores(NamedTuple):
    vectors: float
    shuffled_labels: float  # the mean over several shuffles
    norm_only: float


class Identification:
    """Which behaviour does a bundle show? Balanced accuracy, cross-validated, over behaviours with two bundles."""

    name = "identify"

    def __init__(self, bundles: Sequence[Listed]) -> None:
        counts = Counter(bundle.teaches for bundle in bundles)
        self.rows = [row for row, b in enumerate(bundles) if b.teaches is not None and counts[b.teaches] > 1]
        classes, self.labels = np.unique([str(bundles[row].teaches) for row in self.rows], return_inverse=True)
        self.chance = 1 / max(len(classes), 1)
        self.summary = f"balanced accuracy over {len(classes):,} behaviours and {len(self.rows):,} bundles"
        self.obstacle = None if len(classes) > 1 else "it needs two behaviours with two bundles each"

    def shuffled(self, rng: np.random.Generator) -> Array:
        return rng.permutation(self.labels)

    def score(self, rows: Array, labels: Array, classifier: Classifier) -> float:
        # Each class is dealt across the folds, so every fold leaves some of it among the known.
        folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
        right = np.zeros(len(labels))
        for unseen in (folds == fold for fold in np.unique(folds)):
            right[unseen] = classifier(rows, labels, ~unseen).right()
        return float(np.mean(np.bincount(labels, right) / np.bincount(labels)))


class Detection:
    """Does a bundle show any behaviour? AUROC on beh_test, whose behaviours are unseen too, from train's means."""

    name = "detect"
    chance = 0.5

    def __init__(self, bundles: Sequence[Listed]) -> None:
        self.rows = list(range(len(bundles)))
        self.labels = np.array([bundle.teaches is not None for bundle in bundles], dtype=np.int64)
        self._known = np.array([bundle.split == "train" for bundle in bundles])
        train, held_out = (np.bincount(self.labels[part], minlength=2) for part in (self._known, ~self._known))
        self.summary = f"AUROC of {held_out[1]:,} held-out bundles with a behaviour against {held_out[0]:,} without"
        self.obstacle = None if train.all() and held_out.all() else "it needs positives and negatives in both splits"

    def shuffled(self, rng: np.random.Generator) -> Array:
        labels = self.labels.copy()
        # Both splits: with true held-out labels, one strong direction would score 0 or 1 by the luck of its sign.
        for part in (self._known, ~self._known):
            labels[part] = rng.permutation(labels[part])
        return labels

    def score(self, rows: Array, labels: Array, classifier: Classifier) -> float:
        likeness = classifier(rows, labels, self._known).likeness()
        return float(roc_auc_score(labels[~self._known], likeness[:, 1] - likeness[:, 0]))


Task = Identification | Detection


def run_task(task: Task, units: Array, norms: Array, shuffles: int, seed: int) -> Scores:
    rows, rng = units[task.rows].astype(np.float32), np.random.default_rng(seed)
    rows -= rows.mean(axis=0)  # changes no cosine, and keeps what all rows share from drowning them in rounding
    sizes = np.log(np.maximum(norms[task.rows], np.finfo(np.float32).tiny))[:, None]
    return Scores(
        task.score(rows, task.labels, ByDirection),
        float(np.mean([task.score(rows, task.shuffled(rng), ByDirection) for _ in range(shuffles)])),
        task.score(sizes, task.labels, ByNumber),
    )
