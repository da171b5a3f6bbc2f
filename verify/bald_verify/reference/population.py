"""Which members of an archive may be drawn. Only names decide, never content."""

from __future__ import annotations

from collections.abc import Iterable

CHANNEL = "CAM_FRONT"
_ENDINGS = (".jpg", ".jpeg", ".png")


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def is_eligible(path: str) -> bool:
    """The channel stands in the name (`drive__CHANNEL__time.jpg`), as the folder, or both; all must be CAM_FRONT."""
    *folders, name = path.replace("\\", "/").split("/")
    if not name.lower().endswith(_ENDINGS) or name.startswith("._") or "__MACOSX" in folders:
        return False
    channels = {*name.split("__")[1:-1][:1], *(folder for folder in folders[-1:] if folder.startswith("CAM_"))}
    return channels == {CHANNEL}


def drive_of(path: str) -> str | None:
    """None where the name does not say."""
    drive, mark, _ = file_name(path).partition("__")
    return drive if mark and drive else None


def dump_population(paths: Iterable[str]) -> bytes:
    return "".join(f"{path}\n" for path in paths).encode()
