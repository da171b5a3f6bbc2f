"""The two seeded draws: which images, and each one's speed and navigation.

They equal `random.Random`'s `sample`, `randint` and `choice`. Python does not promise to keep those
algorithms, and a release must verify on any later Python, so they are spelled out over the raw generator.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple, TypeVar, get_args

T = TypeVar("T")

Order = Literal["speed-then-navigation", "navigation-then-speed", "all-speeds-first", "all-navigation-first"]
ORDERS: tuple[Order, ...] = get_args(Order)


class Context(NamedTuple):
    """How the synthetic task context is drawn."""

    seed: int
    order: Order
    min_speed_mph: int
    max_speed_mph: int
    navigation: tuple[str, ...]


class Task(NamedTuple):
    speed_mph: int
    navigation: str


def _below(generator: Random, limit: int) -> int:
    while (value := generator.getrandbits(limit.bit_length())) >= limit:
        pass
    return value


def draw_sample(population: Sequence[T], count: int, seed: int) -> list[T]:
    """`count` must not exceed the population."""
    generator, size = Random(seed), len(population)
    if size <= 21 + (4 ** math.ceil(math.log(count * 3, 4)) if count > 5 else 0):
        pool, drawn = list(population), []
        for left in range(size, size - count, -1):
            index = _below(generator, left)
            drawn.append(pool[index])
            pool[index] = pool[left - 1]
        return drawn
    chosen: dict[int, T] = {}
    while len(chosen) < count:
        index = _below(generator, size)
        chosen[index] = population[index]
    return list(chosen.values())


def draw_tasks(context: Context, count: int) -> list[Task]:
    generator = Random(context.seed)
    n_speeds, n_menu = context.max_speed_mph - context.min_speed_mph + 1, len(context.navigation)
    speed_first = context.order in ("speed-then-navigation", "all-speeds-first")
    limits = (n_speeds, n_menu) if speed_first else (n_menu, n_speeds)
    if context.order.startswith("all-"):
        first, second = ([_below(generator, limit) for _ in range(count)] for limit in limits)
    else:
        values = [_below(generator, limit) for _ in range(count) for limit in limits]
        first, second = values[0::2], values[1::2]
    pairs = zip(first, second) if speed_first else zip(second, first)
    return [Task(context.min_speed_mph + speed, context.navigation[choice]) for speed, choice in pairs]
