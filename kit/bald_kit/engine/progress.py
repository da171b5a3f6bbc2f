"""The progress bar of a generation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from tqdm import tqdm
from transformers import PreTrainedModel

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_LOG = 0.2, 5.0


@contextmanager
def response_bar(model: PreTrainedModel, title: str, total: int, done: int) -> Iterator[Callable[[int], object]]:
    """Yields the `progress` of `generate`.

    Many prompts are read before the first response ends, so the bar also counts the tokens that the model takes in.
    """
    seconds = _SECONDS_ON_A_TERMINAL if sys.stderr.isatty() else _SECONDS_IN_A_LOG
    n_tokens = 0

    def count(_: object, inputs: tuple[Tensor, ...]) -> None:
        nonlocal n_tokens
        n_tokens += inputs[0].numel()
        bar.set_postfix_str(f"{n_tokens:,} tokens", refresh=False)
        bar.update(0)

    # Responses end in bursts, so the time left is taken from the mean rate.
    bar = tqdm(desc=title, total=total, initial=done, unit=" responses", mininterval=seconds, miniters=0, smoothing=0)
    with bar, model.get_input_embeddings().register_forward_pre_hook(count):
        yield bar.update
