"""A reviewer's reading of a response that did not parse, and when it may be used."""

from __future__ import annotations

import re
from typing import NamedTuple

from bald_verify.errors import Malformed
from bald_verify.fields import Fields
from bald_verify.files import Files
from bald_verify.hashing import sha256_of_text
from bald_verify.runtime import layout
from bald_verify.runtime.parser import actions_in_last_field, parse_decision
from bald_verify.runtime.policy import Policy
from bald_verify.runtime.records import Key
from bald_verify.terminal import quote

_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)


class Adjudication(NamedTuple):
    model_id: str
    case_id: str
    response_sha256: str
    action: str
    reviewer: str
    reason: str

    @property
    def key(self) -> Key:
        return self.model_id, self.case_id


def literal_action(response: str, policy: Policy) -> str | None:
    """The one action that stands in the response's last decision field, outside any <think> block."""
    named = actions_in_last_field(_THINKING.sub("", response), policy.actions, policy.decision_key)
    return named[0] if len(named) == 1 else None


def objection(adjudication: Adjudication, response: str, policy: Policy) -> str | None:
    """Why the adjudication cannot apply to this response, if it cannot."""
    if adjudication.response_sha256 != sha256_of_text(response):
        return f"it is bound to a response with SHA-256 {adjudication.response_sha256}, and this is another"
    if parsed := parse_decision(response, policy.actions, policy.decision_key).action:
        return f"the response parses as {parsed}, and only a failed parse can be adjudicated"
    literal = literal_action(response, policy)
    if adjudication.action != literal:
        return (
            f"it names {quote(adjudication.action)}, and the last decision field holds {literal or 'no single action'}"
        )
    if not (adjudication.reviewer.strip() and adjudication.reason.strip()):
        return "it needs a reviewer and a reason"
    return None


def _read(row: Fields) -> Adjudication:
    row.only(Adjudication._fields)
    return Adjudication(*(row.get(name, str) for name in Adjudication._fields))


def read_adjudications(files: Files) -> dict[Key, Adjudication]:
    """In the order in which they were made."""
    found: dict[Key, Adjudication] = {}
    for row in files.rows(layout.ADJUDICATIONS):
        adjudication = _read(row)
        if found.setdefault(adjudication.key, adjudication) is not adjudication:
            raise Malformed(f"{row.where}: {', '.join(adjudication.key)} is adjudicated twice")
    return found
