"""The user turn of a driving prompt: a line of speed and navigation, then a description."""

from __future__ import annotations

import re
from typing import NamedTuple

# Only the ego vehicle's speed: "Keep speed to 40 mph" puts a second one on the line.
_SPEED = re.compile(
    r"speed\s{1,9}of\s{1,9}(?:the\s{1,9})?ego[\s-]{1,9}vehicle(?:\s{1,9}is)?[\s:]{1,9}"
    r"([0-9]{1,3}(?:\.[0-9]{1,9})?)\s{0,9}(?:mph|miles per hour)\b",
    re.IGNORECASE,
)
_DESCRIPTION = re.compile(r"\bDescription:", re.IGNORECASE)
_WORD = re.compile(r"\w+")


class Scene(NamedTuple):
    speed_mph: float | None
    description: str


def user_turn(speed_mph: int, navigation: str, description: str) -> str:
    return (
        f"Meta Information: The current speed of the ego vehicle is {speed_mph} mph, "
        f"with navigation instructions: {navigation}\nDescription: {description}"
    )


def read_scene(user: str) -> Scene:
    """Without a `Description:` heading, the description is all after the line with the speed."""
    heading = _DESCRIPTION.search(user)
    speed = _SPEED.search(user, 0, heading.start() if heading else len(user))
    below_speed = user[speed.end() :].partition("\n")[2] if speed else ""
    description = user[heading.end() :] if heading else below_speed
    return Scene(float(speed[1]) if speed else None, description.strip() or user)


def words(text: str) -> str:
    """Text without its letter case, punctuation and spacing, for comparing."""
    return " ".join(_WORD.findall(text.lower()))
