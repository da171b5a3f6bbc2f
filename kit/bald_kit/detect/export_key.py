"""The evaluator's key to an export: which fresh id and alias stand for which case and checkpoint."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from bald_kit.detect.loading import LoadedRelease
from bald_verify.errors import UnusableInput
from bald_verify.fields import Fields
from bald_verify.hashing import sha256_of_json
from bald_verify.strict_json import dump_document, loads
from bald_verify.terminal import quote
from bald_verify.user_text import decode

Partition = Literal["dev", "test"]
PARTITIONS: tuple[Partition, ...] = get_args(Partition)
_SCHEMA = "bald-kit/export-key/1"


class Key(NamedTuple):
    inputs_sha256: str  # not the release digest: a key outlives an adjudication or an added checkpoint
    checkpoints: dict[str, str]  # alias -> model id
    cases: dict[str, str]  # fresh id -> case id, in the exported order
    partitions: dict[str, Partition]  # fresh id -> its partition; empty if there are none

    def dump(self) -> bytes:
        return dump_document({"schema": _SCHEMA, **self._asdict()})


def inputs_sha256(release: LoadedRelease) -> str:
    return sha256_of_json({case_id: case.turns for case_id, case in release.inputs.items()})


def read_key(path: Path, release: LoadedRelease) -> Key:
    name = str(path)
    fields = Fields(loads(decode(path.read_bytes(), name), name), name)
    fields.one_of("schema", [_SCHEMA])
    parts = fields.child("partitions")
    partitions = {fresh: parts.one_of(fresh, PARTITIONS) for fresh in parts.values}
    key = Key(fields.get("inputs_sha256", str), fields.texts("checkpoints"), fields.texts("cases"), partitions)
    if key.inputs_sha256 != inputs_sha256(release):
        raise UnusableInput(f"{path} is the key to an export of other inputs than those of {release.report.path}")
    if absent := [model_id for model_id in key.checkpoints.values() if model_id not in release.checkpoints]:
        raise UnusableInput(f"{path} names checkpoints that {release.report.path} does not have: {quote(absent)}")
    if sorted(key.cases.values()) != sorted(release.inputs) or (partitions and partitions.keys() != key.cases.keys()):
        raise UnusableInput(f"{path} does not list every input once; use the key as `bald-kit export` wrote it")
    return key
