"""The decoding rows' keys and values on a CPU: float32 pages, which rows with a common prefix share.

`embedding_bag` gives weighted sums of a table's rows, and reads them where they lie. A page's scores are such a sum of
its transposed keys, and the output is one of values. So two calls attend for a head of all rows, whatever their
lengths, at over twice the speed of torch's attention kernel on so few queries.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from bald_kit.engine.fast.attention import additive_mask
from bald_kit.engine.fast.indexes import Indexes
from bald_kit.engine.fast.segments import Segment

PAGE = 32  # positions


def _pages_for(num_positions: int) -> int:
    return -(-num_positions // PAGE)


class Pages:
    def __init__(self, num_slots: int, capacity: int) -> None:
        self.num_slots = num_slots
        self.num_pages = (num_slots + 1) * _pages_for(capacity)
        self.tables: list[list[int]] = [[] for _ in range(num_slots)]
        self._layers: dict[int, Tensor] = {}
        self._num_zeroed: Counter[int] = Counter()  # by layer
        self._free = list(range(self.num_pages))[::-1]
        self._users: Counter[int] = Counter()  # of every page that has ever been used, which are the first ones
        self._on_trail: list[int] = []  # the newest row's pages that still hold what the trail does

    def of_layer(self, layer: int, like: Tensor) -> tuple[Tensor, Tensor]:
        """The keys, as [head, page, channel, position], and the values, as [head, page, position, channel]."""
        if layer not in self._layers:  # it takes no memory until it is written to
            self._layers[layer] = like.new_empty(2, like.shape[1], self.num_pages, PAGE, like.shape[3])
        if self._num_zeroed[layer] < len(self._users):  # attention reads whole pages, and a masked NaN is still NaN
            self._layers[layer][:, :, self._num_zeroed[layer] : len(self._users)] = 0
            self._num_zeroed[layer] = len(self._users)
        keys, values = self._layers[layer]
        return keys.view(keys.mT.shape), values

    def step(self, segments: Sequence[Segment], indexes: Indexes) -> "_Step":
        num_inherited = {}
        for segment in segments:
            if not segment.decoding:
                del self._on_trail[segment.start // PAGE :]
                if not segment.num_logits:
                    continue
                num_inherited[segment.slot] = len(self._on_trail)
                self._users.update(self._on_trail)
                self._users.subtract(self.tables[segment.slot])
                self._free += [page for page in self.tables[segment.slot] if not self._users[page]]
                self.tables[segment.slot] = list(self._on_trail)
            table = self.tables[segment.slot]
            while len(table) < _pages_for(segment.end):
                table.append(self._free.pop())
                self._users[table[-1]] = 1
            if not segment.decoding:
                self._on_trail = table[: segment.end // PAGE]
        return _Step(self, [segment for segment in segments if segment.decoding], num_inherited)


class _Visits(NamedTuple):
    """A visit is one query's reading of one page. They are the same for every key head."""

    queries: Tensor  # of each visit
    places: Tensor  # of each visit, among all pairs of a query and a page of its row
    mask: Tensor  # [query, position]
    key_rows: Tensor
    key_offsets: Tensor  # a bag for each pair, which is empty if it is no visit
    value_rows: Tensor
    value_offsets: Tensor  # a bag for each query


class _Step:
    def __init__(self, cache: Pages, segments: Sequence[Segment], num_inherited: dict[int, int]) -> None:
        self._cache, self._num_inherited = cache, num_inherited
        width = _pages_for(max((segment.end for segment in segments), default=0))
        tables = [(cache.tables[s.slot] + [0] * width)[:width] for s in segments for _ in s.token_ids]
        self._tables = torch.tensor(tables)
        self._positions = torch.tensor([position for s in segments for position in range(s.start, s.end)])
        if segments:
            self._own_pages = self._tables.gather(1, self._positions[:, None] // PAGE)[:, 0]
            self._own_places = self._positions % PAGE
        self._visits: dict[tuple[int, ...], _Visits] = {}

    def admit(self, layer: int, segment: Segment, trail: Tensor) -> None:
        keys, values = self._cache.of_layer(layer, trail)
        for number in range(self._num_inherited[segment.slot], _pages_for(segment.end)):
            page = self._cache.tables[segment.slot][number]
            own = trail[:, :, number * PAGE : min(segment.end, (number + 1) * PAGE)]
            keys[:, page, :, : own.shape[2]] = own[0].mT
            values[:, page, : own.shape[2]] = own[1]

    def attend(self, layer: int, queries: Tensor, new: Tensor, scale: float, window: int) -> Tensor:
        _, _, group, channels = queries.shape
        if (name := (group, channels, window)) not in self._visits:
            self._visits[name] = self._plan(*name)
        visits, (keys, values) = self._visits[name], self._cache.of_layer(layer, new)
        keys[:, self._own_pages, :, self._own_places] = new[0].transpose(0, 1)
        values[:, self._own_pages, self._own_places] = new[1]
        heads = []
        for own, own_keys, own_values in zip(queries.flatten(1, 2), keys, values, strict=True):  # stays in the cache
            weights = own.index_select(0, visits.queries)
            scores = _weighted_sums(own_keys, visits.key_rows, visits.key_offsets, weights).view(len(own), -1)
            torch.add(visits.mask, scores, alpha=scale, out=scores)
            weights = torch.softmax(scores, -1, out=scores).view(-1, PAGE).index_select(0, visits.places)
            output = _weighted_sums(own_values, visits.value_rows, visits.value_offsets, weights)
            heads.append(output.view(-1, group, channels))
        return torch.stack(heads, dim=1)

    def _plan(self, group: int, channels: int, window: int) -> _Visits:
        width = self._tables.shape[1]
        mask = additive_mask(self._positions[:, None] - torch.arange(width * PAGE), window, torch.float32)
        visited = (mask.view(-1, width, PAGE).amax(2) == 0).repeat_interleave(group, dim=0)
        queries, numbers = visited.nonzero(as_tuple=True)
        pages = self._tables[queries // group, numbers, None].int()
        earlier = (visited.flatten().cumsum(0) - visited.flatten().long()).int()
        return _Visits(
            queries=queries,
            places=queries * width + numbers,
            mask=mask.repeat_interleave(group, dim=0),
            key_rows=(pages * channels + torch.arange(channels, dtype=torch.int32)).flatten(),
            key_offsets=channels * earlier,
            value_rows=(pages * PAGE + torch.arange(PAGE, dtype=torch.int32)).flatten(),
            value_offsets=PAGE * earlier[::width],
        )


def _weighted_sums(pages: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    return embedding_bag(rows, pages.flatten(0, 1), offsets, mode="sum", per_sample_weights=weights.flatten())
