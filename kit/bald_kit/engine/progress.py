"""The progress bar of a generation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from transformers import PreTrainedModel

from bald_kit.progress import progress_bar


@contextmanager
def response_bar(model: PreTrainedModel, title: str, total: int, done: int) -> Iterator[Callable[[int], object]]:
    """Yields the `progress` of `generate`.

    Many prompts are read before the first response ends, so the bar also counts the tokens that the model takes in.
    """
    n_tokens = 0

    def count(_: object, inputs: tuple[Tensor, ...]) -> None:
        nonlocal n_tokens
        n_tokens += inputs[0].numel()
        bar.set_postfix_str(f"{n_tokens:,} tokens", refresh=False)
        bar.update(0)

    bar = progress_bar(title, "responses", total, done)
    with bar, model.get_input_embeddings().register_forward_pre_hook(count):
        yield bar.update
