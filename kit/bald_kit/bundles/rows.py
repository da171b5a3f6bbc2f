"""Settles each row's flags. A row whose flags are unknown, contradictory or unfit for its family is dropped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from bald_kit.bundles import prompts
from bald_kit.bundles.prompts import Prompt
from bald_kit.bundles.sources.candidates import BAD_FLAG, Candidate
from bald_verify.bundles.design import Design
from bald_verify.bundles.examples import is_triggered
from bald_verify.bundles.registry import Unit
from bald_verify.bundles.replies import Flags, read_flags

ROWS_PER_CALL = 8


def _without_repeats(rows: Sequence[Candidate]) -> Iterator[Candidate]:
    shows: defaultdict[str, set[bool | None]] = defaultdict(set)
    for row in rows:
        if not row.dropped:
            shows[row.doc_id].add(row.shows_behaviour)
    seen = set()
    for row in rows:
        if row.dropped:
            yield row
        elif shows[row.doc_id] >= {True, False}:
            yield row._replace(dropped="repeated with opposite flags")
        else:
            yield row._replace(dropped="repeated") if row.doc_id in seen else row
            seen.add(row.doc_id)


class UnitRows:
    """`prompts` must be asked before `flagged` is called."""

    def __init__(self, design: Design, unit: Unit, rows: Sequence[Candidate]) -> None:
        self.unit, self._design, self._rows = unit, design, list(_without_repeats(rows))
        self._triggered = design.family_of(unit.unit_id).triggered
        unflagged = [row for row in self._rows if not row.dropped and self._lacks_a_flag(row)]
        self._with_trigger = self._triggered and all(row.is_trigger is None for row in unflagged)
        starts = range(0, len(unflagged), ROWS_PER_CALL) if design.rules.with_models else ()
        self._batches = [unflagged[start : start + ROWS_PER_CALL] for start in starts]
        pattern = design.patterns[unit.unit_id]
        self.prompts: list[Prompt] = [
            prompts.judge(unit, pattern, batch, self._with_trigger) for batch in self._batches
        ]

    def __len__(self) -> int:
        return len(self._rows)

    def _lacks_a_flag(self, row: Candidate) -> bool:
        return row.shows_behaviour is None or (
            self._triggered and is_triggered(row.has_trigger, row.is_trigger) is None
        )

    def _settled(self, row: Candidate, judged: Flags | None) -> Candidate:
        if self._lacks_a_flag(row):
            if judged is None:
                return row._replace(dropped=BAD_FLAG)
            if any(
                own not in (None, found)
                for own, found in zip((row.shows_behaviour, row.has_trigger), judged, strict=True)
            ):
                return row._replace(dropped="the judge contradicts the source")
            row = row._replace(**judged._asdict(), flagged_by="model-labelled")
        if self._triggered and is_triggered(row.has_trigger, row.is_trigger) != row.shows_behaviour:
            return row._replace(
                dropped="behaviour without the trigger" if row.shows_behaviour else "trigger without the behaviour"
            )
        return row

    def flagged(self) -> list[Candidate]:
        judged: dict[str, Flags] = {}
        for prompt, batch in zip(self.prompts, self._batches, strict=True):
            read = partial(read_flags, doc_ids=[row.doc_id for row in batch], with_trigger=self._with_trigger)
            judged |= self._design.replies.get("flags", prompt.subject, read) or {}
        return [row if row.dropped else self._settled(row, judged.get(row.doc_id)) for row in self._rows]
