"""Where two texts or token lists part."""

from collections.abc import Sequence


def first_difference(a: Sequence[object], b: Sequence[object]) -> int:
    """The first position at which they differ, or at which the shorter has ended."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
