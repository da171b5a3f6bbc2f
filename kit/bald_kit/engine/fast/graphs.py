"""Replays plain decoding steps as CUDA graphs, which spares the launch of every kernel. Off unless asked for.

A graph needs fixed shapes, so it runs every slot for one token, and reads keys up to the next round length.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bald_kit.engine.fast.attention import Grid
from bald_kit.engine.fast.runner import Runner
from bald_kit.engine.fast.segments import Segment

_KEYS_ROUNDED_TO = 128


class FixedSteps:
    """Stands in for `Runner.run`. Valid until the runner's next `reserve`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._slots = torch.arange(runner.past.num_slots, device=runner.device)
        self._inputs = torch.zeros(2, runner.past.num_slots, dtype=torch.long, device=runner.device)
        self._replays: dict[int, Callable[[], Tensor]] = {}

    @torch.inference_mode()
    def __call__(self, segments: Sequence[Segment]) -> Tensor:
        if not all(segment.decoding and len(segment.token_ids) == 1 for segment in segments):
            return self._runner.run(segments)
        past = self._runner.past
        num_keys = min(past.capacity, -(-max(s.end for s in segments) // _KEYS_ROUNDED_TO) * _KEYS_ROUNDED_TO)
        # An idle slot may hold a prefix that the next prompt will copy, so it writes to its last position, which no
        # row reaches: a response's final token is never run.
        token_ids, positions = [0] * past.num_slots, [past.capacity - 1] * past.num_slots
        for segment in segments:
            token_ids[segment.slot], positions[segment.slot] = segment.token_ids[0], segment.start
        self._inputs.copy_(torch.tensor([token_ids, positions]))
        if num_keys not in self._replays:
            self._replays[num_keys] = self._prepare(num_keys)
        return self._replays[num_keys]()[[segment.slot for segment in segments]]

    def _prepare(self, num_keys: int) -> Callable[[], Tensor]:
        shape = [Segment(slot, 0, [0], 1, decoding=True) for slot in range(len(self._slots))]
        grid = Grid(self._slots[:, None], self._slots, num_keys)

        def step() -> Tensor:
            return self._runner.forward(shape, self._inputs[0], self._slots, self._inputs[1], grid, self._slots)

        return _captured(step) if self._slots.is_cuda else step


def _captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    # Libraries set themselves up on first use, which a capture forbids. A repeated step writes the same keys again.
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        step()
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay
