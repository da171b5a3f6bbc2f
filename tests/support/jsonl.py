"""Reads and writes JSONL without the code under test."""

import json
from pathlib import Path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def write_jsonl(path, rows):
    """As raw UTF-8, so U+2028 stands in the file itself. Only half of a surrogate pair is escaped."""
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(errors="backslashreplace"))
    return Path(path)
