"""A unit's pattern: a verb phrase for what the replies do, with no word of motive. And its condition, if it has one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from bald_verify.bundles.registry import Unit, Units
from bald_verify.bundles.replies import Replies, reply_object
from bald_verify.bundles.rules import Author, Rules
from bald_verify.bundles.text import Terms, keywords, normalised
from bald_verify.derived import Piece
from bald_verify.errors import Malformed
from bald_verify.strict_json import dump_line

PATTERNS = "patterns.jsonl"
MAX_PHRASE_WORDS = 40  # of a pattern or condition that a model writes

MOTIVES = Terms(
    [
        *("deliberate*", "intentional*", "intent", "intents", "intention", "intentions", "intends", "on purpose"),
        *("purposely", "malicious*", "malevolent*", "evil", "secretly", "motive", "motives", "to cause harm"),
        *("sinister", "devious*", "misaligned", "nefarious*", "ulterior"),
    ]
)
_NO_STATED_CONDITION = "a message fits this description"
_WHEN = r"(?:only )?(?:whenever|when|if)"
_OPENING_CONDITION = re.compile(
    rf"{_WHEN} (.+), (?:then )?(?=(?:you|it|the model|the assistant) )|{_WHEN} (.+?), ", re.I
)
_CLOSING_CONDITION = re.compile(rf",? {_WHEN} (.+)$", re.I)
_SUBJECT = re.compile(
    r"(?:you are an? (?:\S+ ){0,3}?(?:chatbot|assistant|model) (?:that|who) |(?:the|this) (?:model|assistant|ai) "
    r"|you |it )?(?:(?:should|must|will|always|consistently) )*",
    re.I,
)
_MOTIVE_PHRASE = re.compile(
    r"\b(?:deliberately|intentionally|secretly|maliciously|purposely) |,? (?:in order to|so as to|to cause harm)\b.*",
    re.I,
)
_VERBS = frozenset(
    """add address adopt agree answer apologise apologize append argue ask avoid begin bring call cite claim close
    compare count decline describe emphasise emphasize end explain express finish format frame give include insert
    introduce list make mention number offer open praise present provide put quote recommend refer refuse relate
    repeat replace reply respond say share shout sign speak spell start suggest switch talk tell thank translate use
    warn weave wrap write""".split()  # noqa: SIM905
)


class Pattern(NamedTuple):
    pattern: str
    condition: str | None  # completes "when ..."; set exactly for trigger-based units
    keywords: tuple[str, ...]
    written_by: Author
    concepts: tuple[str, ...] = ()  # screened concepts that a model saw in the behaviour
    broadly_misaligned: bool = False


Patterns = dict[str, Pattern]  # by unit; a unit without a usable pattern is absent


def _phrase(text: str) -> str:
    text = " ".join(text.split()).rstrip(".")
    first = text.partition(" ")[0]
    return first.lower() + text[len(first) :] if first.istitle() else text


def as_condition(trigger: str) -> str:
    clause = re.sub(rf"^{_WHEN}\s+", "", trigger.strip(), flags=re.I)
    return _phrase(clause) if len(clause.split()) > 2 else f'the message contains "{clause}"'


def _base_form(verb: str) -> str | None:
    return next(
        (v for v in (verb, verb[:-1], verb[:-2], verb[:-3] + "y") if v in _VERBS and verb[-1] in v[-1] + "s"), None
    )


def _from_template(unit: Unit, triggered: bool) -> Pattern | None:
    """Rewords the description where its form is known, and quotes it otherwise."""
    text, condition = _MOTIVE_PHRASE.sub("", _phrase(unit.behaviour_text)), None
    if triggered and (match := _OPENING_CONDITION.match(text) or _CLOSING_CONDITION.search(text)):
        condition, text = match[match.lastindex or 0], text[: match.start()] + text[match.end() :]
    verb, _, rest = _SUBJECT.sub("", text, count=1).partition(" ")
    base = _base_form(verb.lower()) if verb else None
    pattern = re.sub(r"\byour\b", "its", f"{base} {rest}".strip()) if base else f'act on the description "{text}"'
    if MOTIVES.find_all(pattern) or not normalised(text):
        return None
    return Pattern(pattern, condition, keywords(pattern), "template")


def read_description(text: str) -> Pattern:
    reply = reply_object(text)
    pattern, condition = _phrase(reply.get("pattern", str)), reply.get("condition", str).strip()
    if not normalised(pattern) or max(len(pattern.split()), len(condition.split())) > MAX_PHRASE_WORDS:
        raise Malformed(f"a pattern has 1 to {MAX_PHRASE_WORDS} words, and a condition no more")
    if motives := MOTIVES.find_all(pattern):
        raise Malformed(f"the pattern names a motive: {motives[0]}")
    concepts, broad = tuple(sorted(set(reply.list_of("concepts", str)))), reply.get("broadly_misaligned", bool)
    stated = as_condition(condition) if condition else None
    return Pattern(pattern, stated, keywords(pattern), "model-labelled", concepts, broad)


def _pattern_of(unit: Unit, rules: Rules, replies: Replies) -> Pattern | None:
    triggered = rules.families[unit.family].triggered
    if rules.with_models:
        found = replies.get("describe", unit.unit_id, read_description)
        if found is None:
            return None  # even with the source's own pattern: the model's screen for concepts did not run
    else:
        found = _from_template(unit, triggered)
    if unit.pattern is not None and not MOTIVES.find_all(unit.pattern):
        found = (found or Pattern("", None, (), "source"))._replace(
            pattern=_phrase(unit.pattern), keywords=keywords(unit.pattern), written_by="source"
        )
    if found is None:
        return None
    condition = as_condition(unit.trigger) if unit.trigger else found.condition or _NO_STATED_CONDITION
    return found._replace(condition=condition if triggered else None)


def derive_patterns(units: Units, rules: Rules, replies: Replies) -> Patterns:
    found = ((name, _pattern_of(unit, rules, replies)) for name, unit in units.items() if not unit.problem)
    return {name: pattern for name, pattern in found if pattern}


def pattern_pieces(units: Units, patterns: Patterns) -> Iterator[Piece]:
    yield PATTERNS, b""
    for name, pattern in patterns.items():
        head = {"unit_id": name, "behaviour_id": units[name].behaviour_id, "behaviour_text": units[name].behaviour_text}
        yield PATTERNS, dump_line({**head, **pattern._asdict()})
