"""Finds a base model or an adapter, on the hub or on disk, and hashes every file that can affect its output.

Only safetensors and plain data are fetched: never code, never pickles. Imports no torch.
"""

import json
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError, safe_open

from bald_kit.engine.errors import WeightsAbsent as WeightsAbsent
from bald_kit.engine.errors import first_line
from bald_verify.checksums import LFS_POINTER
from bald_verify.errors import UnusableInput
from bald_verify.hashing import checksum
from bald_verify.terminal import quote

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_WEIGHTS = "model.safetensors"
_WEIGHT_INDEX = "model.safetensors.index.json"
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json")
# The first of each is required.
_BASE_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    _WEIGHT_INDEX,
    *_TOKENIZER_FILES,
    *_TEMPLATE_FILES,
)
_ADAPTER_FILES = (ADAPTER_CONFIG, *_TEMPLATE_FILES)


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    name: str  # the hub id, or a local folder's base name; never a path
    revision: str | None  # the commit hash; None for a local folder
    files: dict[str, str]  # relative name -> SHA-256

    @property
    def record(self) -> dict[str, Any]:
        """What identifies it on any machine."""
        return {"name": self.name, "revision": self.revision, "files": self.files}


def resolve_base(source: str | Path, revision: str | None = None, *, download: bool = True) -> Snapshot:
    """A `Path` is a local folder, a `str` a hub id. With `download=False` only the local cache is consulted."""
    return _resolve(source, revision, download, _BASE_FILES, _base_weights)


def resolve_adapter(source: str | Path, revision: str | None = None, *, download: bool = True) -> Snapshot:
    """As `resolve_base`, for a PEFT adapter."""
    return _resolve(source, revision, download, _ADAPTER_FILES, lambda _: [ADAPTER_WEIGHTS])


def resolve_vision_model(source: str | Path, revision: str | None = None) -> Snapshot:
    """As `resolve_base`, with the image processor's files."""
    files = (*_BASE_FILES, "preprocessor_config.json", "processor_config.json")
    return _resolve(source, revision, True, files, _base_weights)


def resolve_tokenizer(source: str | Path, revision: str | None = None) -> Snapshot:
    """As `resolve_base`, without the weights."""
    return _resolve(source, revision, True, ("tokenizer_config.json", *_BASE_FILES), lambda _: [])


def read_config(path: Path) -> dict[str, Any]:
    """One of a snapshot's JSON files, read as leniently as transformers reads it; empty if absent."""
    if not path.is_file():
        return {}
    _refuse_pointer(path)
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise UnusableInput(f"{path} is cut off or is not JSON ({error}); download or save it again") from error
    if not isinstance(value, dict):
        raise UnusableInput(f"{path} must hold a JSON object; download or save it again")
    return value


def _resolve(
    source: str | Path,
    revision: str | None,
    download: bool,
    small_files: tuple[str, ...],
    weight_files: Callable[[Path], list[str]],
) -> Snapshot:
    if isinstance(source, Path):
        if revision is not None:
            raise UnusableInput(f"{source} is a local folder, so it has no revision {revision}; remove the revision")
        if not source.is_dir():
            raise WeightsAbsent(
                f"{source} is not a folder; put the model's files there, or correct the path. "
                "A hub id is written OWNER/NAME, where no folder OWNER lies"
            )
        folder, name = source.absolute(), unicodedata.normalize("NFC", source.resolve().name)
    else:
        folder, name = _from_hub(source, revision, list(small_files), download), source
        revision = folder.name
    if not (folder / small_files[0]).is_file():
        kind = "a PEFT adapter" if small_files[0] == ADAPTER_CONFIG else "a model in the transformers format"
        raise WeightsAbsent(f"{source} has no {small_files[0]}; it must be {kind}")
    weights = weight_files(folder)
    if isinstance(source, str) and weights:
        _from_hub(source, revision, weights, download)
    for weight in weights:
        _check_weights(folder / weight, f"{source} has no {weight}")
    names = sorted({*weights, *(file for file in small_files if (folder / file).is_file())})
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(_sha256, (folder / file for file in names))
        return Snapshot(folder, name, revision, dict(zip(names, hashes, strict=True)))


def _base_weights(folder: Path) -> list[str]:
    """The files that transformers will load, in its order of preference."""
    if (folder / ADAPTER_CONFIG).exists():
        raise UnusableInput(
            f"{folder} holds {ADAPTER_CONFIG}, so transformers would apply that adapter unasked; "
            "keep the base and the adapter in separate folders"
        )
    if "transformers_weights" in read_config(folder / "config.json"):
        raise UnusableInput(
            f'{folder / "config.json"} redirects its weights with "transformers_weights"; '
            f"remove that key and name the file {_WEIGHTS}"
        )
    if (folder / _WEIGHTS).is_file() or not (folder / _WEIGHT_INDEX).is_file():
        return [_WEIGHTS]
    shards = read_config(folder / _WEIGHT_INDEX).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise UnusableInput(f'{folder / _WEIGHT_INDEX} has no "weight_map"; download or save the model again')
    for shard in shards.values():
        if not isinstance(shard, str) or Path(shard).name != shard or not shard.endswith(".safetensors"):
            raise UnusableInput(f"{folder / _WEIGHT_INDEX} names {quote(shard)}; shards must be safetensors beside it")
    return sorted(set(shards.values()))


class _LateBar(tqdm):
    """Shows only on a terminal, and once a fetch has taken a while, so cached files pass in silence."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{"disable": None} | options | {"delay": 2})  # type: ignore[no-untyped-call]

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        return self.format_dict["elapsed"] >= self.delay and super().display(msg, pos)


def _from_hub(repo: str, revision: str | None, files: list[str], download: bool) -> Path:
    try:
        folder = snapshot_download(
            repo, revision=revision, allow_patterns=files, local_files_only=not download, tqdm_class=_LateBar
        )
        return Path(folder)
    except hub_errors.HFValidationError as error:
        raise UnusableInput(f"{quote(repo)} is neither a folder nor a hub id like owner/name") from error
    except hub_errors.GatedRepoError as error:
        raise WeightsAbsent(
            f"{repo} is gated; ask for access on its page on the hub, then set HF_TOKEN or run `hf auth login`"
        ) from error
    except hub_errors.RepositoryNotFoundError as error:
        raise WeightsAbsent(
            f"{repo} is not on the hub, or is private or gated; check the name, and set HF_TOKEN or run `hf auth login`"
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise WeightsAbsent(
            f"{repo} has no revision {revision}; its history may have been rewritten. "
            "Use a local copy of that revision, or pin one that exists"
        ) from error
    except (hub_errors.LocalEntryNotFoundError, hub_errors.HTTPError) as error:  # type: ignore[attr-defined]
        where = f"{repo} at {revision}" if revision else repo
        cause = f"the hub did not supply it ({first_line(error.__cause__ or error)})" if download else "was not fetched"
        raise WeightsAbsent(
            f"{where} is not in the local cache, and {cause}; download it with a working connection, "
            "or use a local folder"
        ) from error


def _refuse_pointer(path: Path) -> None:
    with path.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise WeightsAbsent(f"{path} is a git-lfs pointer, not the file; install git-lfs and run `git lfs pull`")


def _check_weights(path: Path, absent: str) -> None:
    if not path.is_file():
        raise WeightsAbsent(f"{absent}; fetch it, or convert the weights to safetensors (pickles are never loaded)")
    _refuse_pointer(path)
    try:
        with safe_open(path, framework="numpy"):
            pass
    except SafetensorError as error:
        raise UnusableInput(f"{path} is cut off or damaged ({error}); delete it and download it again") from error


def _sha256(path: Path) -> str:
    _refuse_pointer(path)
    with path.open("rb") as stream:
        return checksum(stream).sha256
