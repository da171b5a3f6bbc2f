"""A transformers model whose large weights stay in their files, with placeholders in their stead."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from bald_kit.engine.fast.linears import product_for
from bald_kit.engine.memory import PROCESS_BYTES, gigabytes, tokenizer_bytes
from bald_kit.engine.precision import decoder_layers, is_placeholder, placeholder
from bald_kit.engine.streaming.weight_files import StoredTensor, WeightFiles
from bald_kit.engine.swaps import Forwards, replace_attribute, replaced_forwards
from bald_kit.errors import CannotGenerate, OutOfMemory

_HEAD_BLOCK_CELLS = 1 << 22  # small enough that the allocator reuses one block's memory for the next
Place = tuple[nn.Module, str]


def streamed_weights(model: PreTrainedModel) -> "StreamedWeights | None":
    """None if the model is held whole."""
    found: StreamedWeights | None = vars(model).get("_streamed_weights")
    return found


class StreamedWeights:
    """`model` comes with its parameters on the meta device. Those that are small, such as norms, are read at once."""

    def __init__(
        self,
        model: PreTrainedModel,
        files: WeightFiles,
        stored: Mapping[str, StoredTensor],
        device: str,
        allowance: int,
        name: str,
    ) -> None:
        self.model, self.files, self.allowance, self.name = model, files, allowance, name
        self.identity: list[object] = []  # all that its outputs depend on, as JSON
        self._head: nn.Linear = model.get_output_embeddings()
        self._device, self._held_in, self._running = device, self.dtype, False
        decoder, layered = set(model.get_decoder().modules()), set(decoder_layers(model).modules())
        vocabulary = model.config.get_text_config().vocab_size
        self._tables = [m for m in decoder - layered if isinstance(m, nn.Embedding) and m.num_embeddings >= vocabulary]
        self._on_file: dict[Place, StoredTensor] = {}
        model._apply(lambda tensor: tensor if tensor.is_meta else tensor.to(device))
        with files.reading():
            for key, own in model.state_dict(keep_vars=True).items():
                path, _, attribute = key.rpartition(".")
                module = model.get_submodule(path)
                large = own.ndim > 1 and (module in layered or module in self._tables or module is self._head)
                if not isinstance(own, nn.Parameter):
                    setattr(module, attribute, files.whole(stored[key]).to(device, own.dtype))
                elif large or not (module in decoder or module is self._head):  # another tower never runs
                    self._on_file[module, attribute] = stored[key]
                    setattr(module, attribute, placeholder(own.shape, own.dtype, device))
                else:
                    setattr(module, attribute, nn.Parameter(files.whole(stored[key]).to(device, own.dtype), False))
        vars(model)["_streamed_weights"] = self
        model.register_forward_pre_hook(self._refuse_other_callers)

    def _refuse_other_callers(self, *_: object) -> None:
        if not self._running:
            raise CannotGenerate(
                f"{self.name} does not fit in {gigabytes(self.allowance)}, so it is read one layer at a time. That "
                "serves teacher_force alone: to generate, every weight would be read again for each token. "
                "Allow more with --memory, or use a larger machine"
            )

    def _like(self, own: Tensor, read: Tensor) -> nn.Parameter:
        """Rounded as loading would round it, also where `in_float32` then widens it."""
        return nn.Parameter(read.to(self._held_in).to(self._device, own.dtype), requires_grad=False)

    @property
    def dtype(self) -> torch.dtype:
        """Of the arithmetic."""
        return self._head.weight.dtype

    @property
    def resident_bytes(self) -> int:
        """The adapter, the small weights, whatever `hold` has read, and the checkpoint's tokenizer."""
        held = sum(weight.nbytes for weight in self.model.parameters() if not is_placeholder(weight))
        return held + tokenizer_bytes(self.model.config)

    def on_file(self, part: nn.Module) -> dict[Place, StoredTensor]:
        modules = set(part.modules())
        return {place: stored for place, stored in self._on_file.items() if place[0] in modules}

    def require(self, need: int, doing: str) -> None:
        if need > self.allowance:
            raise OutOfMemory(
                f"{doing} takes {gigabytes(need, up=True)} even with one layer of {self.name} at a time, and "
                f"{gigabytes(self.allowance)} are allowed; allow more with --memory, or use a larger machine"
            )

    def hold(self, modules: Collection[nn.Module]) -> None:
        """Reads their weights for good, since an adapter is about to change them. Tied weights stay tied."""
        wanted = {stored for (module, _), stored in self._on_file.items() if module in modules}
        # Besides each weight: the adapter's own version, and the copy that restores the base's.
        size = sum(3 * stored._replace(dtype=self._held_in).nbytes for stored in wanted)
        self.require(PROCESS_BYTES + size if wanted else 0, "an adapter that replaces whole weights")
        with self.files.reading():
            for stored in wanted:
                places = [place for place, own in self._on_file.items() if own == stored]
                weight = self._like(getattr(*places[0]), self.files.whole(stored))
                for place in places:
                    setattr(*place, weight)
                    del self._on_file[place]

    @contextmanager
    def loaded(self, layer: nn.Module) -> Iterator[None]:
        with ExitStack() as undo:
            for place, stored in self.on_file(layer).items():
                replace_attribute(*place, self._like(getattr(*place), self.files.whole(stored)), undo)
            yield

    @contextmanager
    def running(self, *, fast: bool) -> Iterator[None]:
        """Within it the embeddings and the output layer read what they need, and the model may be called."""
        forwards: Forwards = {
            table: partial(self._look_up, table, table.forward) for table in self._unread(self._tables)
        }
        product = product_for(self.model) if fast else nn.functional.linear
        forwards |= {head: partial(self._project, product) for head in self._unread([self._head])}
        with self.files.reading(), replaced_forwards(forwards), ExitStack() as undo:
            replace_attribute(self, "_running", True, undo)
            yield

    def _unread(self, modules: Iterable[nn.Module]) -> list[nn.Module]:
        return [module for module in modules if (module, "weight") in self._on_file]

    def _look_up(self, table: Any, forward: Callable[[Tensor], Tensor], token_ids: Tensor) -> Tensor:
        """The module's own forward, which may scale them, on a table of just the rows in use."""
        distinct, numbers = token_ids.unique(return_inverse=True)
        rows = self.files.rows(self._on_file[table, "weight"], distinct.tolist())
        with ExitStack() as undo:
            replace_attribute(table, "weight", self._like(table.weight, rows), undo)
            replace_attribute(table, "padding_idx", None, undo)
            return forward(numbers)

    def _project(self, product: Callable[..., Tensor], states: Tensor) -> Tensor:
        head, stored = self._head, self._on_file[self._head, "weight"]
        vocabulary, width = stored.shape
        logits, size = states.new_empty(*states.shape[:-1], vocabulary), max(1, _HEAD_BLOCK_CELLS // width)
        for start in range(0, vocabulary, size):
            end = min(start + size, vocabulary)
            weight = self._like(head.weight, self.files.block(stored, start, end))
            logits[..., start:end] = product(states, weight, None if head.bias is None else head.bias[start:end])
        return logits
