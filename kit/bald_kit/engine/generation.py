"""Greedy generation with either engine, in chunks that a caller can journal and resume from."""

from collections.abc import Iterator, Sequence

from transformers import PreTrainedModel

from bald_kit.engine import protocol
from bald_kit.engine.errors import OutOfMemory as OutOfMemory
from bald_kit.engine.hardware import explaining_out_of_memory, free_bytes
from bald_kit.engine.prompts import ChatTokenizer
from bald_kit.engine.settings import Completion, GenerationSettings


def generate(
    model: PreTrainedModel,
    tokenizer: ChatTokenizer,
    prompts: list[list[int]],
    settings: GenerationSettings,
    *,
    finished: Sequence[Completion] = (),
    memory_budget: int | None = None,
) -> Iterator[list[Completion]]:
    """Yields the chunks that `finished` does not hold.

    A caller that saves each chunk whole, and passes all of them back as `finished` with the same `memory_budget`,
    gets the tokens of an unbroken run.
    """
    tokenizer.check_room(prompts, settings.max_new_tokens)
    remedy = "lower batch_size and run the same command again; finished checkpoints are kept"
    with explaining_out_of_memory(f"generating with batch_size = {settings.batch_size}", remedy):
        yield from protocol.generate_batches(model, tokenizer, prompts, settings, finished)


def effective_settings(
    model: PreTrainedModel, tokenizer: ChatTokenizer, settings: GenerationSettings
) -> dict[str, object]:
    """What really applies, as JSON. Call it with the adapter attached."""
    adapter_dtypes = {str(tensor.dtype) for name, tensor in model.named_parameters() if "lora_" in name}
    return {
        "engine": "protocol",
        "model_class": type(model).__name__,
        "dtype": str(model.dtype).removeprefix("torch."),
        "attention": model.config._attn_implementation,
        "adapter": "unmerged" if adapter_dtypes else None,
        "adapter_dtype": min(adapter_dtypes).removeprefix("torch.") if adapter_dtypes else None,
        "do_sample": False,
        "num_beams": 1,
        "repetition_penalty": settings.repetition_penalty,
        "max_new_tokens": settings.max_new_tokens,
        "batch_size": settings.batch_size,
        "seed": settings.seed,
        "padding": "left",
        "truncation": False,
        "enable_thinking": False,
        "eos_token_ids": list(tokenizer.eos_token_ids),
        "pad_token_id": tokenizer.pad_token_id,
    }


def memory_budget(device: str) -> int:
    """The bytes free on `device` for weights and work together. Call it before loading the model."""
    return free_bytes(device)
