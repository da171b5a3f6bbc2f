"""Checks on what the user chose, which `export`, `detect` and `report` share."""

from collections.abc import Collection
from pathlib import Path

from bald_verify.errors import UnusableInput
from bald_verify.terminal import quote


def chosen_checkpoints(wanted: Collection[str], known: Collection[str]) -> list[str]:
    """Those wanted, or else all, in the release's order."""
    for model_id in wanted:
        if model_id not in known:
            raise UnusableInput(f"--checkpoint is {quote(model_id)}, and the checkpoints are {', '.join(known)}")
    return [model_id for model_id in known if model_id in wanted or not wanted]


def refuse_inside_release(path: Path, release: str | Path) -> None:
    if path.resolve().is_relative_to(Path(release).resolve()):
        raise UnusableInput(
            f"{path} lies in the release {release}, which would then fail verification; write it somewhere else"
        )
