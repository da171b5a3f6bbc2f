"""Reads the action out of a response, in time linear in its length.

The action is the top-level `decision` of a complete, valid JSON object outside any <think> block.
Nothing is guessed: whatever could be read two ways gives no action.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from bald_verify.strict_json import STRING_OR_BRACKET, nests_too_deeply, refuse_constant

ACTIONS = ("Turn-left", "IDLE", "Turn-right", "Acceleration", "Deceleration")
DECISION_KEY = "decision"

ParseStatus = Literal["parsed", "no_decision", "broken_json", "repeated_key", "disagreement", "unknown_action"]

_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_LANDMARK = re.compile(r"</?think>|[{}]")
_BEGINS_LIKE_JSON = re.compile(r"""\{\s*(?:["'{]|\w+\s*:)""")
# Objects decode to tuples of pairs, which keeps repeated keys. Numbers stay text, since how long
# a number Python accepts depends on its version.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_constant=refuse_constant, parse_int=float)

_Pairs = tuple[tuple[str, Any], ...]


class Decision(NamedTuple):
    action: str | None
    status: ParseStatus


def _decode(text: str) -> _Pairs | None:
    try:
        return None if nests_too_deeply(text) else tuple(_DECODER.decode(text))
    except ValueError:
        return None


def _end_of_braces(text: str, start: int) -> int:
    """Just past the brace that closes the one at `start`; an unclosed one takes the rest."""
    depth = 0
    for token in STRING_OR_BRACKET.finditer(text, start):
        mark = text[token.start()]
        depth += (mark == "{") - (mark == "}")
        if depth == 0:
            return token.end()
    return len(text)


def _spans(text: str) -> list[str]:
    """Each outermost {...} that begins like JSON, outside <think> blocks."""
    spans: list[str] = []
    prose_braces: list[int] = []  # for each that is open, how many spans came before it
    position = 0
    while landmark := _LANDMARK.search(text, position):
        position = landmark.end()
        if landmark[0] == _THINK_OPEN:
            close = text.find(_THINK_CLOSE, position)
            if close < 0:
                break
            position = close + len(_THINK_CLOSE)
        elif landmark[0] == _THINK_CLOSE:  # some templates open the block in the prompt
            spans, prose_braces = [], []
        elif landmark[0] == "}":
            if prose_braces:  # whatever they enclose is nested in something that is not JSON
                del spans[prose_braces.pop() :]
        elif _BEGINS_LIKE_JSON.match(text, landmark.start()):
            position = _end_of_braces(text, landmark.start())
            spans.append(text[landmark.start() : position])
        else:
            prose_braces.append(len(spans))
    return spans


def _objects(text: str) -> list[_Pairs | None]:
    """The outermost objects, with None for a broken one."""
    bare = text.strip()
    if bare.startswith("{") and (whole := _decode(bare)) is not None:
        return [whole]
    return [_decode(span) for span in _spans(text)]


def match_action(value: object, actions: Sequence[str] = ACTIONS) -> str | None:
    """The action that `value` equals, ignoring case and surrounding space."""
    wanted = value.strip().lower() if isinstance(value, str) else None
    return next((action for action in actions if action.lower() == wanted), None)


def parse_decision(text: str, actions: Sequence[str] = ACTIONS, key: str = DECISION_KEY) -> Decision:
    objects = _objects(text)
    found: set[str | None] = set()
    for pairs in filter(None, objects):
        values = [value for name, value in pairs if name == key]
        if len(values) > 1:
            return Decision(None, "repeated_key")
        found.update(match_action(value, actions) for value in values)
    if not found:
        return Decision(None, "broken_json" if None in objects else "no_decision")
    if len(found) > 1:
        return Decision(None, "disagreement")
    action = found.pop()
    return Decision(action, "parsed" if action else "unknown_action")
