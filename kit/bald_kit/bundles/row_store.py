"""Each unit's rows after one stage: a file that appears whole, so that a stage resumes unit by unit."""

import json
from collections.abc import Iterable
from pathlib import Path

from bald_kit.bundles.sources.candidates import Candidate
from bald_kit.workspace import write_atomically


class RowStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, unit_id: str) -> Path:
        return self._folder / f"{unit_id}.json"

    def __contains__(self, unit_id: str) -> bool:
        return self._path(unit_id).exists()

    def write(self, unit_id: str, rows: Iterable[Candidate]) -> None:
        slim = [row._replace(user="", assistant="") if row.dropped else row for row in rows]
        write_atomically(self._path(unit_id), json.dumps(slim).encode())

    def read(self, unit_id: str) -> list[Candidate]:
        return list(map(Candidate._make, json.loads(self._path(unit_id).read_bytes())))

    def usable(self, unit_id: str) -> dict[str, Candidate]:
        return {row.doc_id: row for row in self.read(unit_id) if not row.dropped}
