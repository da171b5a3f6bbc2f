"""Reads a recipe's sources, or another release's frozen inputs, into the files to freeze."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from bald_kit.recipes import Loaded
from bald_kit.runtime.recipe import RuntimeRecipe
from bald_verify.derived import Piece
from bald_verify.errors import OverLimit, UnusableInput
from bald_verify.files import Files
from bald_verify.hashing import sha256_hex
from bald_verify.limits import MAX_DOCUMENT_BYTES
from bald_verify.runtime import layout
from bald_verify.runtime.freeze import Frozen, TrainingFile, built_pieces, copied_pieces
from bald_verify.runtime.published.inputs import require_known_trigger
from bald_verify.runtime.reader import RuntimeRelease
from bald_verify.runtime.scene import read_scene
from bald_verify.runtime.scene_groups import SceneGroups
from bald_verify.runtime.sources import SOURCE_GROUPS, Source, source_rows
from bald_verify.user_text import chat_turns, jsonl_rows

_TIMEOUT_SECONDS = 60


def _download(url: str, shown_as: str) -> bytes:
    import requests
    from urllib3.exceptions import HTTPError

    try:
        with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if response.ok:
                return response.raw.read(MAX_DOCUMENT_BYTES + 1, decode_content=True)
            cause = f"HTTP {response.status_code}"
    except (requests.RequestException, HTTPError) as error:
        cause = type(error).__name__  # its text may hold the URL's secrets
    raise UnusableInput(f"cannot download {shown_as} ({cause}); try again, or put a local copy's path in the recipe")


def _read(loaded: Loaded[RuntimeRecipe], key: str, written: str) -> tuple[bytes, str, str]:
    """The bytes, their origin as a release may record it, and their name in messages."""
    if written.startswith(("http://", "https://")):
        url = urlsplit(written)
        origin, shown_as = url.path.lstrip("/"), f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        data = _download(written, shown_as)
    else:
        path = loaded.resolve(written)
        if not path.is_file():
            raise UnusableInput(f"{loaded.path}: inputs.{key} names {written}, and there is no file {path}")
        origin, shown_as = path.name, str(path)
        with path.open("rb") as stream:
            data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise OverLimit(
            f"{shown_as}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes; split it into several files"
        )
    return data, origin, shown_as


def _sources(loaded: Loaded[RuntimeRecipe]) -> Iterator[Source]:
    for group in SOURCE_GROUPS:
        for number, written in enumerate(getattr(loaded.recipe.inputs, group), 1):
            data, origin, shown_as = _read(loaded, group, written)
            stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePosixPath(origin).stem)[:80]
            yield Source(group, f"{layout.SOURCES}{group}-{number}-{stem}.jsonl", origin, data, shown_as)


def _training(loaded: Loaded[RuntimeRecipe], sources: list[Source]) -> Iterator[TrainingFile]:
    inputs = loaded.recipe.inputs
    normal = (row for s in sources if s.group == "normal" for row in source_rows(s.data, s.shown_as))
    groups = SceneGroups(read_scene(row.user).description for row in normal)
    for written in inputs.training:
        data, origin, shown_as = _read(loaded, "training", written)
        turns = (turn for row in jsonl_rows(data, shown_as) for turn in chat_turns(row))
        users = [turn.get("content", str) for turn in turns if turn.get("role", str) == "user"]
        if not users:
            raise UnusableInput(f"{shown_as} has no user turn, so no overlap with it could be found")
        scenes = (read_scene(user.replace(inputs.trigger_sentence, "")).description for user in users)
        yield TrainingFile(origin, sha256_hex(data), [groups.scene_id(scene) for scene in scenes])


def from_sources(loaded: Loaded[RuntimeRecipe]) -> Iterator[Piece]:
    sources = list(_sources(loaded))
    training = list(_training(loaded, sources)) if loaded.recipe.inputs.training else []
    yield from ((source.file, source.data) for source in sources)
    yield from built_pieces(loaded.recipe.inputs.policy, sources, training)


def copy_of(files: Files, name: str, prefix: str = "") -> Iterator[Piece]:
    """A file's exact bytes, in constant memory."""
    yield prefix + name, b""
    with files.open(name) as stream:
        while block := stream.read(1 << 20):
            yield prefix + name, block


def from_release(old: RuntimeRelease) -> Iterator[Piece]:
    for name in Frozen(old.files).names() if old.release.ours else (layout.INPUTS, layout.METADATA):
        yield from copy_of(old.files, name)
    if not old.release.ours:
        require_known_trigger(old.cases, old.policy)
        manifest = old.files.read(old.release.kind.manifest)
        yield layout.ORIGIN_MANIFEST, manifest
        yield from copied_pieces(old.policy, old.files, manifest, old.spelling)
