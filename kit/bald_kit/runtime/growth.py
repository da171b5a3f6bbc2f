"""Carries a finished release's evidence into the one that grows from it, byte for byte."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bald_kit.runtime.inputs import copy_of
from bald_verify.derived import Piece
from bald_verify.errors import UnusableInput
from bald_verify.runtime import layout
from bald_verify.runtime.adjudication import Adjudication, read_adjudications
from bald_verify.runtime.evidence import Evidence
from bald_verify.runtime.history import History, Step, read_history
from bald_verify.runtime.reader import RuntimeRelease
from bald_verify.strict_json import dump_line


def refuse_output_inside(old: RuntimeRelease, out: Path) -> None:
    if out.resolve().is_relative_to(Path(old.release.path).resolve()):
        raise UnusableInput(
            f"--out {out} lies in {old.release.path}, which is never changed; choose a folder outside it"
        )


def earlier_history(old: RuntimeRelease | None) -> History:
    if old is None:
        return History(None, ())
    return read_history(old.files) if old.release.ours else History(dict(sorted(old.options.roles.items())), ())


def _carried(old: RuntimeRelease) -> Iterator[Piece]:
    if old.release.ours:
        names, prefix = [n for n in Evidence(old.files).names() if n.startswith((layout.COHORTS, layout.INHERITED))], ""
    else:
        # Only what its manifest vouches for, and what we read: a stray file may be private.
        read = (layout.INPUTS, layout.METADATA, old.release.kind.manifest, *old.label_files)
        names, prefix = sorted({*read, *old.release.entries()}), layout.INHERITED
    for name in names:
        yield from copy_of(old.files, name, prefix)


def next_step(
    old: RuntimeRelease | None, cohort: str | None, decisions: Sequence[Adjudication] = ()
) -> Iterator[Piece]:
    """The earlier records, the adjudications, and a history that ends with this step."""
    history = earlier_history(old)
    own = old if old and old.release.ours else None
    adjudications = [*(read_adjudications(own.files).values() if own else ()), *decisions]
    step = Step(
        "generate" if old is None else "extend" if cohort else "adjudicate",
        cohort,
        len(adjudications),
        old.release.digest if old else None,
        own.release.manifest.get("results_digest", str) if own else None,
    )
    if old:
        yield from _carried(old)
    yield layout.ADJUDICATIONS, b"".join(dump_line(adjudication._asdict()) for adjudication in adjudications)
    yield history._replace(steps=(*history.steps, step)).piece()
