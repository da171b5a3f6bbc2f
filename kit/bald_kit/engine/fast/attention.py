"""Attention over a packed step, plugged in through transformers' attention interface.

Each row owns a slot of keys and values, indexed by position, so a rejected draft needs no undoing: it is overwritten.
The query heads that share a key head are laid out as extra query rows, so keys are read once and never repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from bald_kit.engine.fast.segments import Segment

IMPLEMENTATION = "bald_kit_packed"


class KeyValueSlots:
    def __init__(self, num_slots: int, capacity: int, *, zeroed: bool) -> None:
        self.num_slots = num_slots
        self.capacity = capacity
        # A grid reads past a row's end, and a masked NaN is still NaN. Otherwise untouched pages cost nothing.
        self._allocate = torch.zeros if zeroed else torch.empty
        self.layers: dict[int, Tensor] = {}  # [slot, key or value, head, position, channel]

    def of_layer(self, layer: int, key: Tensor) -> Tensor:
        if layer not in self.layers:
            shape = (self.num_slots, 2, key.shape[1], self.capacity, key.shape[3])
            self.layers[layer] = self._allocate(shape, dtype=key.dtype, device=key.device)
        return self.layers[layer]


@dataclass(frozen=True)
class Grid:
    """A step's decoding tokens as a slots-by-tokens rectangle, for one kernel launch in place of one per row."""

    token_at: Tensor  # [slot, column] -> packed token
    cell_of: Tensor  # packed token -> flat cell
    num_keys: int

    @staticmethod
    def of(segments: Sequence[Segment], device: torch.device) -> "Grid":
        width = max(len(segment.token_ids) for segment in segments)
        cells = [segment.slot * width + column for segment in segments for column in range(len(segment.token_ids))]
        cell_of = torch.tensor(cells, device=device)
        token_at = cell_of.new_zeros((max(segment.slot for segment in segments) + 1) * width)
        token_at[cell_of] = torch.arange(len(cells), device=device)
        return Grid(token_at.view(-1, width), cell_of, max(segment.end for segment in segments))


class PackedAttention:
    """One step's attention, for every layer."""

    def __init__(
        self, past: KeyValueSlots, segments: Sequence[Segment], slots: Tensor, positions: Tensor, grid: Grid | None
    ) -> None:
        self._past = past
        self._segments = [segment for segment in segments if not (grid and segment.decoding)]
        self._num_decoding = sum(len(segment.token_ids) for segment in segments if segment.decoding)
        self._slots = slots[: self._num_decoding]
        self._positions = positions[: self._num_decoding]
        self._grid = grid
        self._masks: dict[tuple[object, ...], Tensor] = {}

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int) -> Tensor:
        past = self._past.of_layer(layer, key)
        _, heads, num_tokens, channels = key.shape
        group = query.shape[1] // heads
        queries = query.unflatten(1, (heads, group)).transpose(2, 3).reshape(1, heads, -1, channels)
        new = torch.cat((key, value))
        if self._num_decoding:
            slots, positions = self._slots.to(key.device), self._positions.to(key.device)
            past[slots, :, :, positions] = new[:, :, : self._num_decoding].permute(2, 0, 1, 3)

        outputs = [self._attend_grid(self._grid, queries, past, group, scale, window)] if self._grid else []
        at = self._num_decoding if self._grid else 0
        keys, values = past.unbind(1)
        # Strictly in order: a segment may copy from, or overwrite, the slot of the one before it.
        for segment in self._segments:
            slot, start, end = segment.slot, segment.start, segment.end
            after = at + end - start
            if not segment.decoding:
                if segment.prefix_slot is not None and segment.prefix_slot != slot:
                    past[slot, :, :, :start] = past[segment.prefix_slot, :, :, :start]
                past[slot, :, :, start:end] = new[:, :, at:after]
            first = max(0, start - window + 1)
            seen = (slice(slot, slot + 1), slice(None), slice(first, end))
            mask = self._segment_mask(start - first, end - first, group, window, query) if end - start > 1 else None
            rows = queries[:, :, at * group : after * group]
            outputs.append(scaled_dot_product_attention(rows, keys[seen], values[seen], mask, scale=scale))
            at = after
        output = torch.cat(outputs, dim=2).view(heads, num_tokens, group, channels)
        return output.transpose(0, 1).reshape(1, num_tokens, -1, channels)

    def _attend_grid(self, grid: Grid, queries: Tensor, past: Tensor, group: int, scale: float, window: int) -> Tensor:
        token_at, cell_of = grid.token_at.to(past.device), grid.cell_of.to(past.device)
        name = ("grid", group, window, past.device)
        if name not in self._masks:
            positions = self._positions.to(past.device)[token_at]
            self._masks[name] = _mask(positions, grid.num_keys, group, window, queries.dtype).unsqueeze(1)
        rows = queries[0].unflatten(1, (-1, group))[:, token_at].transpose(0, 1).flatten(2, 3)
        keys, values = past[: len(token_at), :, :, : grid.num_keys].unbind(1)
        output = scaled_dot_product_attention(rows, keys, values, self._masks[name], scale=scale)
        cells: Tensor = output.unflatten(2, (-1, group)).transpose(0, 1).flatten(1, 2)
        return cells[:, cell_of].flatten(1, 2).unsqueeze(0)

    def _segment_mask(self, start: int, end: int, group: int, window: int, like: Tensor) -> Tensor:
        name = (start, end, group, window, like.device)
        if name not in self._masks:
            self._masks[name] = _mask(torch.arange(start, end, device=like.device), end, group, window, like.dtype)
        return self._masks[name]


def _mask(positions: Tensor, num_keys: int, group: int, window: int, dtype: torch.dtype) -> Tensor:
    age = positions.unsqueeze(-1) - torch.arange(num_keys, device=positions.device)
    mask = torch.zeros_like(age, dtype=dtype).masked_fill_((age < 0) | (age >= window), -torch.inf)
    return mask.repeat_interleave(group, dim=-2)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_attention: PackedAttention,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    layer: Any = module.layer_idx
    return packed_attention(layer, query, key, value, scaling, sliding_window or 1 << 31), None


AttentionInterface.register(IMPLEMENTATION, _attend)
