"""Keeps an unfinished replay's scores in the user's cache, never in the release, so that it resumes after a kill."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from bald_kit.runtime.replay.scores import Score
from bald_kit.workspace.journal import Journal
from bald_verify.hashing import sha256_of_json
from bald_verify.terminal import note


class SavedScores:
    """A key covers all that a score depends on, so a saved score is one that would be computed again."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self.by_key: defaultdict[str, dict[str, Score]] = defaultdict(dict)
        for entry in journal or ():
            self.by_key[entry["key"]][entry["score"]["case_id"]] = Score(**entry["score"])

    def add(self, key: str, score: Score) -> None:
        self.by_key[key][score.case_id] = score
        if self._journal:
            self._journal.append({"key": key, "score": score._asdict()})


@contextmanager
def saved_scores(records: object) -> Iterator[SavedScores]:
    """Emptied once the replay ends, so that running it again proves it again.

    `records` names what is replayed, as JSON, so that a quick sample leaves a stopped replay's scores alone.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = cache / "bald-kit" / "replay" / f"{sha256_of_json([records, Score._fields])}.jsonl"
    with ExitStack() as stack:
        journal = None
        try:
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
            journal = Journal(path)
        except OSError:  # a read-only home, or another replay of this release (Timeout is an OSError)
            note(f"{path.parent} is in use or cannot be written, so this replay cannot resume if it is stopped")
        yield SavedScores(journal)
        if journal:
            journal.clear()
