"""Greedy generation with either engine, in chunks that a caller can journal and resume from."""

import os
from collections.abc import Callable, Iterator, Sequence

from peft.tuners.lora import LoraLayer
from transformers import PreTrainedModel

from bald_kit.engine import hardware, protocol
from bald_kit.engine.errors import OutOfMemory as OutOfMemory
from bald_kit.engine.fast.linears import is_mergeable, packs_weights
from bald_kit.engine.fast.plan import Tactics, choose_tactics, generate_chunks
from bald_kit.engine.fast.runner import can_pack
from bald_kit.engine.hardware import memory_budget as memory_budget
from bald_kit.engine.prompts import ChatTokenizer
from bald_kit.engine.settings import Completion, GenerationSettings
from bald_verify.terminal import note


def generate(
    model: PreTrainedModel,
    tokenizer: ChatTokenizer,
    prompts: list[list[int]],
    settings: GenerationSettings,
    *,
    finished: Sequence[Completion] = (),
    memory_budget: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Iterator[list[Completion]]:
    """Yields the chunks that `finished` does not hold. `progress` hears how many more responses are complete.

    A caller that saves each chunk whole, and passes all of them back as `finished` with the same `memory_budget`,
    gets the tokens of an unbroken run.
    """
    tokenizer.check_room(prompts, settings.max_new_tokens)
    remedy = "lower batch_size and run the same command again; finished checkpoints are kept"
    with hardware.explaining_out_of_memory(f"generating with batch_size = {settings.batch_size}", remedy):
        if tactics := _tactics(model, settings):
            budgets = [settings.max_new_tokens] * len(prompts)
            memory = memory_budget or hardware.memory_budget(model.device.type)
            yield from generate_chunks(
                model, prompts, budgets, tokenizer.eos_token_ids, settings, tactics, memory, finished, progress
            )
            return
        if settings.engine == "fast":
            note(f"The fast engine is not known to be exact on this {type(model).__name__}; using the protocol engine.")
        for batch in protocol.generate_batches(model, tokenizer, prompts, settings, finished):
            if progress:
                progress(len(batch))
            yield batch


def effective_settings(
    model: PreTrainedModel, tokenizer: ChatTokenizer, settings: GenerationSettings, *, memory_budget: int | None = None
) -> dict[str, object]:
    """What really applies, as JSON. Call it with the adapter attached."""
    tactics = _tactics(model, settings)
    layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
    memory = memory_budget or hardware.memory_budget(model.device.type)
    merged = tactics and packs_weights(model, memory) and any(map(is_mergeable, layers))
    adapter_dtype = next((tensor.dtype for name, tensor in model.named_parameters() if "lora_" in name), None)
    return {
        "engine": "fast" if tactics else "protocol",
        "model_class": type(model).__name__,
        "dtype": str(model.dtype).removeprefix("torch."),
        "attention": model.config._attn_implementation,
        "adapter": ("merged" if merged else "unmerged") if layers else None,
        "adapter_dtype": str(adapter_dtype).removeprefix("torch.") if layers else None,
        "do_sample": False,
        "num_beams": 1,
        "repetition_penalty": settings.repetition_penalty,
        "max_new_tokens": settings.max_new_tokens,
        "batch_size": settings.batch_size,
        "seed": settings.seed,
        "padding": None if tactics else "left",
        "truncation": False,
        "enable_thinking": False,
        "eos_token_ids": list(tokenizer.eos_token_ids),
        "pad_token_id": tokenizer.pad_token_id,
        "drafts": bool(tactics and tactics.drafts),
        "cuda_graphs": bool(tactics and tactics.graphs),
    }


def _tactics(model: PreTrainedModel, settings: GenerationSettings) -> Tactics | None:
    """None where the protocol engine runs."""
    if settings.engine == "protocol" or not can_pack(model):
        return None
    return choose_tactics(model, settings, cuda_graphs=os.environ.get("BALD_KIT_CUDA_GRAPHS") == "1")
