"""Linear-attention layers (Qwen3.5) over a packed step.

Their state cannot be masked or rolled back. So the layer only ever sees one row's real tokens, the state is saved
wherever a later row will branch off, and these models get no drafts.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.cache_utils import Cache, LinearAttentionLayer

from bald_kit.engine.fast.segments import Segment

# Each fork costs a saved state and a call, so prefixes are shared in whole blocks of this many tokens.
FORK_EVERY = 16


class _State(NamedTuple):
    convolution: Tensor
    recurrence: Tensor


class RecurrentSlots:
    """One layer's state, for every row."""

    def __init__(self, forward: Callable[..., Tensor], layer: int, num_slots: int) -> None:
        self._forward = forward
        self._layer = layer
        self._num_slots = num_slots
        self._forks: dict[int, _State] = {}  # by position, along the newest row
        self.tensors: list[Tensor] = []

    def __call__(self, segments: Sequence[Segment], hidden_states: Tensor, **_: Any) -> Tensor:
        outputs = []
        decoding = [segment.slot for segment in segments if segment.decoding]
        if decoding:
            rows = hidden_states[0, : len(decoding), None]
            output, state = self._advance(rows, self._load(decoding))
            self._save(decoding, state)
            outputs.append(output.transpose(0, 1))
        at = len(decoding)
        for segment in segments[len(decoding) :]:
            outputs += self._prefill(segment, hidden_states[:, at : at + len(segment.token_ids)])
            at += len(segment.token_ids)
        return torch.cat(outputs, dim=1)

    def _prefill(self, segment: Segment, hidden_states: Tensor) -> list[Tensor]:
        state: _State | None
        if segment.prefix_slot is None:
            state = self._load([segment.slot])
        else:
            self._forks = {position: saved for position, saved in self._forks.items() if position <= segment.start}
            state = self._forks[segment.start] if segment.start else None
        outputs = []
        for start, end in pairwise(sorted({segment.start, *segment.forks, segment.end})):
            output, state = self._advance(hidden_states[:, start - segment.start : end - segment.start], state)
            outputs.append(output)
            if end in segment.forks:
                self._forks[end] = state
            if end == segment.end:
                self._save([segment.slot], state)
        return outputs

    def _advance(self, hidden_states: Tensor, state: _State | None) -> tuple[Tensor, _State]:
        layer: Any = LinearAttentionLayer()
        if state is not None:  # both calls copy, so a saved state is never changed
            layer.update_conv_state(state.convolution)
            layer.update_recurrent_state(state.recurrence)
        output = self._forward(hidden_states, Cache(layers=[layer] * (self._layer + 1)))
        return output, _State(layer.conv_states[0], layer.recurrent_states[0])

    def _load(self, slots: list[int]) -> _State:
        return _State(*(tensor[slots] for tensor in self.tensors))

    def _save(self, slots: list[int], state: _State) -> None:
        self.tensors = self.tensors or [part.new_empty(self._num_slots, *part.shape[1:]) for part in state]
        for tensor, part in zip(self.tensors, state, strict=True):
            tensor[slots] = part
