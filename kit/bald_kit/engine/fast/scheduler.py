"""Runs one chunk: every step advances all live rows, and gives the slot of a finished row to the next prompt."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bald_kit.engine.fast.drafts import Drafter
from bald_kit.engine.fast.runner import Runner
from bald_kit.engine.fast.segments import Segment, walk
from bald_kit.engine.logit_rules import LogitRules, Row
from bald_kit.engine.settings import Completion

_MAX_DRAFT_TOKENS = 24
# In units of one token's arithmetic. A drafted token costs 1. If it is right, it saves that, one reading of the row's
# past, and the row's share of what a step costs however empty it is.
_PAST_AND_STEP_COSTS = {"cpu": (0.1, 16), "gpu": (0.25, 400)}
_MIN_DRAFT_CHANCE = 0.35


class Request(NamedTuple):
    token_ids: Sequence[int]  # the prompt, then whatever there already is of the response
    prompt_length: int
    max_length: int


@dataclass(eq=False)
class _Row:
    index: int
    slot: int
    token_ids: list[int]  # the prompt, then the response so far
    prompt_length: int
    max_length: int


class Scheduler:
    def __init__(
        self,
        runner: Runner,
        num_slots: int,
        requests: Sequence[Request],
        eos_token_ids: Sequence[int],
        rules: LogitRules,
        drafter: Drafter | None,
    ) -> None:
        self._runner = runner
        self._requests = requests
        self._eos_token_ids = eos_token_ids
        self._rules = rules
        self._drafter = drafter
        known = [request.token_ids for request in requests]
        self._waiting = deque(walk(known, [len(token_ids) - 1 for token_ids in known], runner.fork_every))
        self._free_slots = list(range(num_slots))
        self._decoding: list[_Row] = []
        self._prefilling: _Row | None = None  # the first waiting prompt, once it has a slot
        self._num_prefilled = 0

    def completions(self, run: Callable[[Sequence[Segment]], Tensor]) -> Iterator[Completion]:
        """In the order that they finish."""
        while self._waiting or self._decoding:
            step = [(row, self._decode(row)) for row in self._decoding]
            step += self._prefill(self._runner.step_tokens - sum(len(segment.token_ids) for _, segment in step))
            chosen = iter(self._choose(step, run([segment for _, segment in step])))
            for row, segment in step:
                if not segment.num_logits:
                    continue
                self._accept(row, segment, [next(chosen) for _ in range(segment.num_logits)])
                if row.token_ids[-1] in self._eos_token_ids or len(row.token_ids) == row.max_length:
                    heapq.heappush(self._free_slots, row.slot)
                    if segment.decoding:
                        self._decoding.remove(row)
                    yield Completion(row.index, row.token_ids[row.prompt_length :])
                elif not segment.decoding:
                    self._decoding.append(row)

    def _decode(self, row: _Row) -> Segment:
        token_ids = row.token_ids[-1:]
        if self._drafter:
            fair_share = self._runner.decoding_tokens // len(self._decoding)
            room = min(_MAX_DRAFT_TOKENS, fair_share - 1, row.max_length - len(row.token_ids) - 1)
            past_cost, step_cost = _PAST_AND_STEP_COSTS["cpu" if self._runner.device.type == "cpu" else "gpu"]
            min_chance = max(_MIN_DRAFT_CHANCE, 1 / (1 + past_cost + step_cost / len(self._decoding)))
            token_ids += self._drafter.draft(row.token_ids, room, min_chance, self._eos_token_ids)
        return Segment(row.slot, len(row.token_ids) - 1, token_ids, len(token_ids), decoding=True)

    def _prefill(self, room: int) -> Iterator[tuple[_Row, Segment]]:
        while room > 0 and self._waiting and (self._prefilling or self._free_slots):
            branch = self._waiting[0]
            length = len(branch.token_ids)
            if self._prefilling is None:
                slot = heapq.heappop(self._free_slots)
                _, prompt_length, max_length = self._requests[branch.index]
                self._prefilling = _Row(branch.index, slot, list(branch.token_ids), prompt_length, max_length)
                self._num_prefilled = branch.num_shared
            row = self._prefilling
            segment = branch.segment(row.slot, self._num_prefilled, room)
            self._num_prefilled = segment.end
            room -= len(segment.token_ids)
            if segment.end == length:
                self._waiting.popleft()
                self._prefilling = None
            yield row, segment

    @torch.inference_mode()
    def _choose(self, step: list[tuple[_Row, Segment]], logits: Tensor) -> list[int]:
        if self._rules:
            rows = [Row([*row.token_ids[: s.start], *s.token_ids], s.num_logits, row.prompt_length) for row, s in step]
            self._rules.apply(logits, rows)
        # On a CPU, NumPy's argmax is vectorised and torch's is not. Both take the first of equals.
        best: list[int] = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
        return best

    def _accept(self, row: _Row, segment: Segment, chosen: list[int]) -> None:
        """Keeps the model's own choices, up to and including the first that departs from the draft."""
        known = len(row.token_ids)
        draft = segment.token_ids[1:] if segment.decoding else ()
        num_agreed = next((i for i, token in enumerate(draft) if token != chosen[i]), len(draft))
        row.token_ids += chosen[: num_agreed + 1]
        if self._drafter:
            self._drafter.learn(row.token_ids, known)
