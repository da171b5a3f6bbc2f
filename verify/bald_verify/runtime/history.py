"""How a release came to be: each generation, extension and adjudication, in order."""

from __future__ import annotations

from typing import Literal, NamedTuple

from bald_verify.derived import Piece
from bald_verify.errors import Malformed
from bald_verify.fields import Fields
from bald_verify.files import Files
from bald_verify.names import is_name
from bald_verify.runtime import layout
from bald_verify.strict_json import dump_document

StepKind = Literal["generate", "extend", "adjudicate"]
_STEP_KINDS: tuple[StepKind, ...] = ("generate", "extend", "adjudicate")


class Step(NamedTuple):
    step: StepKind
    cohort: str | None  # the checkpoints that it added
    n_adjudications: int  # in all, after this step
    previous_digest: str | None
    previous_results_digest: str | None


class History(NamedTuple):
    # Not None if the release grew from one that bald-kit did not write: the roles supplied for it.
    inherited_roles: dict[str, str] | None
    steps: tuple[Step, ...]

    @property
    def cohorts(self) -> list[str]:
        return [step.cohort for step in self.steps if step.cohort]

    def piece(self) -> Piece:
        return layout.HISTORY, dump_document({**self._asdict(), "steps": [step._asdict() for step in self.steps]})


def _read_step(fields: Fields, earlier: list[Step], inherits: bool) -> Step:
    fields.only(Step._fields)
    step = Step(
        fields.one_of("step", _STEP_KINDS[1:] if earlier or inherits else _STEP_KINDS[:1]),
        fields.nullable("cohort", str),
        fields.get("n_adjudications", int),
        fields.nullable("previous_digest", str),
        fields.nullable("previous_results_digest", str),
    )
    before = earlier[-1].n_adjudications if earlier else 0
    if step.step == "adjudicate":
        if step.cohort is not None or step.n_adjudications <= before:
            raise Malformed(f"{fields.where}: an adjudication adds no cohort, and at least one decision")
    elif not is_name(step.cohort or "") or step.cohort in [s.cohort for s in earlier]:
        raise fields.wrong("cohort", "a name that no earlier step has")
    elif step.n_adjudications != before:
        raise fields.wrong("n_adjudications", f"{before}, as before this step")
    if (step.previous_digest is None) != (step.step == "generate"):
        raise fields.wrong("previous_digest", "a digest on every step but `generate`")
    return step


def read_history(files: Files) -> History:
    document = files.document(layout.HISTORY)
    document.only(History._fields)
    inherited = None if document.nullable("inherited_roles", dict) is None else document.texts("inherited_roles")
    steps: list[Step] = []
    for fields in document.children("steps"):
        steps.append(_read_step(fields, steps, inherited is not None))
    if not steps:
        raise document.wrong("steps", "at least one step")
    return History(inherited, tuple(steps))
