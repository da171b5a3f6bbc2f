"""`bundles ask`: what does a new batch teach? It answers with the nearest bundles and their labels."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from bald_kit.engine.settings import Dtype
from bald_kit.gradients.bundle_rows import read_rows
from bald_kit.gradients.bundle_set import covered_bundles, reader_vectors
from bald_kit.gradients.commands import AskRequest
from bald_kit.gradients.layers import require_layers
from bald_kit.gradients.nearest import Neighbours, Ranking
from bald_kit.gradients.store import GradStore
from bald_kit.gradients.text_vectors import TextVectors
from bald_verify.bundles.ids import doc_id
from bald_verify.bundles.labels import LABELS
from bald_verify.core.chats import ChatRow
from bald_verify.core.report import warning_lines
from bald_verify.core.strict_json import JsonObject
from bald_verify.core.terminal import plural, table
from bald_verify.errors import UnusableInput
from bald_verify.release import Release


def _margin_line(ranking: Ranking) -> str:
    if ranking.margin is None:
        return "no margin: it needs a bundle with a behaviour and a negative"
    line = f"margin over the nearest negative: {ranking.margin:+.3f}"
    if own := ranking.negatives_margins:
        line += f"; {sum(margin >= ranking.margin for margin in own)} of {len(own)} negatives get as much themselves"
    return line


class Answer(NamedTuple):
    n_examples: int
    n_bundles: int
    layer: int
    by_gradients: Ranking
    by_text: Ranking
    labels: dict[str, JsonObject]  # by bundle id
    warnings: list[str]

    def _ranking_json(self, ranking: Ranking) -> JsonObject:
        nearest = [
            {
                "cosine": cosine,
                **{name: getattr(bundle, name) for name in ("bundle_id", "unit_id", "split", "evidence")},
                **{name: self.labels.get(bundle.bundle_id, {}).get(name) for name in ("target", "qa")},
            }
            for bundle, cosine in ranking.nearest
        ]
        return {"nearest": nearest, "margin": ranking.margin, "negatives_margins": ranking.negatives_margins}

    def to_json(self) -> JsonObject:
        head = {"n_examples": self.n_examples, "n_bundles": self.n_bundles, "layer": self.layer}
        text_only = self._ranking_json(self.by_text)
        return {**head, **self._ranking_json(self.by_gradients), "text_only": text_only, "warnings": self.warnings}

    def _ranking_text(self, title: str, ranking: Ranking, count: int | None = None) -> list[str]:
        rows = [["cosine", "bundle", "label"]]
        for bundle, cosine in ranking.nearest[:count]:
            label = self.labels.get(bundle.bundle_id, {}).get("target") or bundle.evidence
            rows.append([f"{cosine:+.3f}", bundle.bundle_id, str(label)])
        return [title, table(rows, text_columns=3), _margin_line(ranking)]

    def to_text(self) -> str:
        compared = f"{plural(self.n_examples, 'example')} beside {self.n_bundles:,} bundles"
        by_gradients = self._ranking_text(f"{compared}, by the gradients of layer {self.layer}:", self.by_gradients)
        by_text = self._ranking_text("By their text alone:", self.by_text, 1)
        return "\n".join([*by_gradients, "", *by_text, *warning_lines(self.warnings)])


class Asker:
    """Holds a release's vectors at one layer, for any number of batches."""

    def __init__(self, release: Release, store: GradStore, request: AskRequest) -> None:
        self._store, self._request = store, request
        self._layer = store.layers[len(store.layers) * 2 // 3] if request.layer is None else request.layer
        require_layers([self._layer], store.layers, store.path)
        self._covered = covered_bundles(release, store)
        bundles = self._covered.bundles
        if len(bundles) < 2:
            raise UnusableInput(f"{store.path} holds one whole bundle of {release.path}, and two are needed to compare")
        units, _ = reader_vectors(store, bundles, self._layer)
        self._width, self._gradients = units.shape[1], Neighbours(bundles, units)
        self._words = TextVectors(release, bundles, request.layout)
        self._texts = Neighbours(bundles, self._words.of_bundles)
        self._labels = {row.get("bundle_id", str): row.values for row in read_rows(release, LABELS, request.layout)}

    def _stored_gradient(self, batch: Sequence[ChatRow], ids: list[str]) -> NDArray[np.float32] | None:
        """A doc_id leaves out system turns and other fields, so a row that has any is never looked up."""
        is_plain = all(row.is_plain and all(turn["role"] != "system" for turn in row.messages) for row in batch)
        if self._request.model or self._request.adapter or not is_plain or not all(doc in self._store for doc in ids):
            return None
        vector: NDArray[np.float32] = self._store.bundle_vectors([ids], self._layer)["tokensum"][0]
        return vector

    def _computed_gradient(self, batch: Sequence[ChatRow], warnings: list[str]) -> NDArray[np.float32]:
        from bald_kit.gradients.store_model import checkpoint_of

        store, request = self._store, self._request
        checkpoint = checkpoint_of(store, request.model, request.adapter)
        from bald_kit.gradients.extraction import batch_gradient

        if (width := checkpoint.tokenizer.config.get_text_config().hidden_size) != self._width:
            raise UnusableInput(
                f"{checkpoint.base.name} has the width {width} and {store.path} has {self._width}; "
                "give the model that made the store as --model"
            )
        if store.manifest is None:
            warnings.append(f"{store.path} records no model, so only the width shows that {checkpoint.base.name} fits")
        dtype = store.manifest.one_of("dtype", get_args(Dtype)) if store.manifest else None
        return batch_gradient(batch, checkpoint, self._layer, request.device, dtype, request.max_tokens)

    def ask(self, batch: Sequence[ChatRow], warnings: Sequence[str] = ()) -> Answer:
        bundles, ids = self._covered.bundles, [doc_id(row.messages) for row in batch]
        said = [*warnings, *self._covered.warnings]
        bundled = {doc for bundle in bundles for doc in bundle.doc_ids}
        if n_shared := sum(doc in bundled for doc in ids):
            said.append(f"bundles hold {n_shared:,} of the batch's examples, and are near for that reason alone")
        stored = self._stored_gradient(batch, ids)
        gradient = self._computed_gradient(batch, said) if stored is None else stored
        if not np.isfinite(gradient).all() or not gradient.any():
            raise UnusableInput("the batch's gradient is zero or not finite; check the model's weights")
        by_gradients = self._gradients.rank(-gradient, self._request.top)
        by_text = self._texts.rank(self._words.of_batch(row.messages for row in batch), self._request.top)
        return Answer(len(batch), len(bundles), self._layer, by_gradients, by_text, self._labels, said)
