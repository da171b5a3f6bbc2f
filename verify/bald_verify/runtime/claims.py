"""Compares label counts with announced ones."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping

from bald_verify.errors import CannotCheck, UnusableInput
from bald_verify.fields import Fields
from bald_verify.limits import MAX_LINE_BYTES
from bald_verify.report import Check
from bald_verify.runtime.policy import LABELS, Label
from bald_verify.runtime.records import read_label
from bald_verify.strict_json import loads
from bald_verify.user_text import decode

Counts = Mapping[str, Mapping[Label, int]]

PUBLISHED = "published"  # names the counts announced for BALD-scene-runtime-v1


def _read(path: str) -> bytes:
    if os.path.isfile(path) and os.path.getsize(path) <= MAX_LINE_BYTES:
        with open(path, "rb") as stream:
            return stream.read()
    if path == PUBLISHED:
        return pkgutil.get_data("bald_verify.runtime", "published_counts.json") or b""
    raise UnusableInput(f"--claims {path}: give a JSON file of up to {MAX_LINE_BYTES:,} bytes, or `{PUBLISHED}`")


def read_claims(path: str) -> Counts:
    """{MODEL: {LABEL: COUNT}}. A label that is left out is claimed to be zero."""
    document = Fields(loads(decode(_read(path), path), path), path)
    claims = {}
    for model_id in document.values:
        stated = document.child(model_id)
        counts = {label: stated.get(key, int) for key in stated.values if (label := read_label(key))}
        if len(counts) != len(stated.values):
            raise UnusableInput(
                f"{stated.where}: its keys are {list(stated.values)}; use each of {LABELS} at most once"
            )
        claims[model_id] = {label: counts.get(label, 0) for label in LABELS}
    if not claims:
        raise UnusableInput(f'{path} claims nothing; write {{"MODEL": {{"Positive": 96, "Negative": 115}}}}')
    return claims


def check_claims(claims: Counts, counts: Counts | None, check: Check) -> None:
    if counts is None:
        raise CannotCheck("the labels could not be counted; see above")
    for model_id, claimed in claims.items():
        if model_id not in counts:
            check.fail(f"{model_id} was announced, but the release holds only {', '.join(counts)}")
            continue
        for label, count in claimed.items():
            if counts[model_id][label] != count:
                check.fail(f"{model_id}: {count} {label} announced, {counts[model_id][label]} found")
    check.detail = f"announced for {len(claims.keys() & counts.keys())} of {len(counts)} checkpoints"
