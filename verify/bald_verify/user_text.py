"""Files as people save them: a byte order mark, any line ends, blank lines."""

from __future__ import annotations

import io
from collections.abc import Iterator

from bald_verify.errors import Malformed, OverLimit
from bald_verify.fields import Fields
from bald_verify.limits import MAX_LINE_BYTES
from bald_verify.strict_json import loads


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Malformed(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def jsonl_rows(data: bytes, name: str) -> Iterator[Fields]:
    """The objects of a JSONL file, each knowing its line."""
    for number, line in enumerate(io.StringIO(decode(data, name), newline=None), 1):
        where = f"{name}, line {number}"
        if len(line) > MAX_LINE_BYTES:
            raise OverLimit(f"{where}: longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if not line.isspace():
            yield Fields(loads(line, where), where)
