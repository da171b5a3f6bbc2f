"""The responses that await a reviewer, and what a reviewer says of one."""

from typing import NamedTuple

from bald_verify.runtime.reader import RuntimeRelease
from bald_verify.runtime.records import Key, Record


class Decision(NamedTuple):
    model_id: str
    case_id: str
    action: str
    reviewer: str
    reason: str
    where: str = ""  # its file and line, if it has one


def unparsed(release: RuntimeRelease) -> dict[Key, Record]:
    return {r.key: r for r in release.records() if r.action is None and r.label == "Unscored"}
