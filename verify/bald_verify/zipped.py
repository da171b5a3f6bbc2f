"""A release inside a .zip, read in place."""

from __future__ import annotations

import io
import os
import posixpath
import zipfile
import zlib
from typing import IO, Any

from bald_verify.errors import Malformed, OverLimit, UnusableInput
from bald_verify.files import Files, portable
from bald_verify.limits import MAX_FILES, MAX_UNPACKED_BYTES

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


class _Member(io.RawIOBase):
    """Reports damage inside the archive as a finding about the member."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._archive, self._info = archive, info
        self._stream: IO[bytes] | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._stream = self._stream or self._archive.open(self._info)
            block = self._stream.read(len(buffer))
        except _DAMAGE as error:
            raise Malformed(f"{self._info.filename} cannot be unpacked ({error}); download it again") from None
        buffer[: len(block)] = block
        return len(block)


class Zipped(Files):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        try:
            self._archive = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise UnusableInput(f"{os.fspath(path)} is neither a folder nor a whole .zip ({error})") from None
        members = [m for m in self._archive.infolist() if not m.filename.endswith("/")]
        members = [m for m in members if not m.filename.startswith("__MACOSX/")]
        if len(members) > MAX_FILES:
            raise OverLimit(f"more files than the limit of {MAX_FILES:,}")
        if sum(m.file_size for m in members) > MAX_UNPACKED_BYTES:
            raise OverLimit(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
        # Zipping a folder puts its name in front of every member.
        shared = posixpath.commonpath([posixpath.dirname("/" + m.filename) for m in members] or ["/"])
        wrapper = len(shared.rstrip("/"))
        self._members = {}
        for member in members:
            name = portable(member.filename[wrapper:])
            self._add(name, member.file_size)
            self._members[name] = member

    def _open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(_Member(self._archive, self._members[name]), 1 << 16)
