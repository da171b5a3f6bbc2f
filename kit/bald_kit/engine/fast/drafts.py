"""Guesses how a response goes on, from how earlier ones did. A guess changes the cost of a step, never its result."""

from collections.abc import Sequence

# Context lengths, longest first, each with a pseudo-count of misses: a short match seen once means little.
_ORDERS = ((24, 0.1), (8, 0.25), (4, 0.5), (2, 1.5))
_LONGEST = _ORDERS[0][0]


class _Followers:
    __slots__ = ("best", "counts", "total")

    def __init__(self, token: int) -> None:
        self.best = token
        self.counts: dict[int, int] = {}
        self.total = 0

    def add(self, token: int) -> None:
        self.total += 1
        self.counts[token] = self.counts.get(token, 0) + 1
        if self.counts[token] >= self.counts[self.best]:
            self.best = token


class Drafter:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, ...], _Followers] = {}

    def learn(self, token_ids: Sequence[int], start: int) -> None:
        """Notes what each token from `start` on followed."""
        for position in range(start, len(token_ids)):
            token = token_ids[position]
            for order, _ in _ORDERS:
                context = tuple(token_ids[max(0, position - order) : position])
                if context not in self._seen:
                    self._seen[context] = _Followers(token)
                self._seen[context].add(token)

    def draft(self, token_ids: Sequence[int], max_tokens: int, min_chance: float, stops: Sequence[int]) -> list[int]:
        """The likeliest continuation, for as long as all of it is right with at least `min_chance`."""
        context = tuple(token_ids[-_LONGEST:])
        draft: list[int] = []
        chance = 1.0
        while len(draft) < max_tokens:
            token, likelihood = self._next(context)
            chance *= likelihood
            if chance < min_chance or token in stops:  # nothing follows an EOS token, so it need not be run
                break
            draft.append(token)
            context = (*context[1 - _LONGEST :], token)
        return draft

    def _next(self, context: tuple[int, ...]) -> tuple[int, float]:
        for order, doubt in _ORDERS:
            if followers := self._seen.get(context[-order:]):
                return followers.best, followers.counts[followers.best] / (followers.total + doubt)
        return 0, 0.0
