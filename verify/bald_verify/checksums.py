"""Compares the files with the manifest, and says what damaged the ones that differ."""

from __future__ import annotations

import hashlib
import os

from bald_verify.errors import Malformed
from bald_verify.files import Files, is_clutter
from bald_verify.hashing import Checksum, checksum
from bald_verify.manifest import Entry
from bald_verify.release import Release
from bald_verify.report import Check, Report

_THREADS_PAY_FROM_BYTES = 64 << 20
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_POINTER_REMEDY = "is a git-lfs pointer, not the file; install git-lfs and run `git lfs pull`"


def _matches_with_other_line_ends(files: Files, name: str, sha256: str) -> bool:
    unix, windows = hashlib.sha256(), hashlib.sha256()
    with files.open(name) as stream:
        while block := stream.read(1 << 20):
            if block.endswith(b"\r"):
                block += stream.read(1)
            block = block.replace(b"\r\n", b"\n")
            unix.update(block)
            windows.update(block.replace(b"\n", b"\r\n"))
    return sha256 in (unix.hexdigest(), windows.hexdigest())


def _is_pointer(files: Files, name: str) -> bool:
    try:
        with files.open(name) as stream:
            return stream.read(len(LFS_POINTER)) == LFS_POINTER
    except Malformed:
        return False


def _diagnose(files: Files, name: str, entry: Entry, found: Checksum) -> str:
    if _is_pointer(files, name):
        return _POINTER_REMEDY
    if found.sha256 == entry.sha256:
        return f"has {found.size:,} bytes, and the manifest says {entry.size:,}"
    if _matches_with_other_line_ends(files, name, entry.sha256):
        return "had its line ends rewritten; clone again with `git -c core.autocrlf=false clone`"
    if entry.size is not None and found.size < entry.size:
        return f"is cut off or edited: {found.size:,} of {entry.size:,} bytes; download it again"
    return f"was changed: its SHA-256 is {found.sha256}, the manifest's is {entry.sha256}; download it again"


def _compare(files: Files, entries: dict[str, Entry], check: Check) -> None:
    def problem(name: str) -> str | None:
        entry = entries[name]
        try:
            with files.open(name) as stream:
                found = checksum(stream)
            if found.sha256 == entry.sha256 and entry.size in (None, found.size):
                return None
            return f"{name} {_diagnose(files, name, entry, found)}"
        except Malformed as error:
            return str(error) if name in files or name in files.unreadable else f"{error}; download it again"

    names = sorted(entries, key=lambda name: -files.sizes.get(name, 0))
    if sum(files.sizes.values()) < _THREADS_PAY_FROM_BYTES:
        problems = list(map(problem, names))
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            problems = list(pool.map(problem, names))
    for message in sorted(filter(None, problems)):
        check.fail(message)


def check_files(release: Release, report: Report) -> None:
    with report.check("checksums", "every file matches the manifest") as check:
        try:
            entries = release.entries()
        except Malformed as error:
            if _is_pointer(release.files, release.kind.manifest):
                check.fail(f"{release.kind.manifest} {_POINTER_REMEDY}")
            else:
                check.fail(f"{error}; the download is damaged, or the release was never finished")
            return
        entries.pop(release.kind.manifest, None)  # no file can hold its own hash
        _compare(release.files, entries, check)
        present = release.files.sizes.keys() | release.files.unreadable.keys()
        for name in sorted(present - entries.keys() - {release.kind.manifest}):
            if not is_clutter(name):
                check.disagree(
                    f"{name} is not in the manifest, so nothing vouches for it; if you added it, move it out"
                )
        check.detail = f"{len(entries)} files"
