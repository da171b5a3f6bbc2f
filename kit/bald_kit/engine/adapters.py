"""Attaches a LoRA adapter in full or not at all, and takes it off again without a trace.

PEFT picks layers by the config's `target_modules` and only warns when the tensors do not match them. Here the
tensors pick the layers, and any tensor or targeted layer left over is an error.
"""

import dataclasses
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, PeftModel, set_peft_model_state_dict
from peft.tuners.tuners_utils import check_target_module_exists
from safetensors.torch import load_file
from torch import nn
from transformers import PreTrainedModel

from bald_kit.engine.errors import first_line
from bald_kit.engine.hardware import explaining_out_of_memory
from bald_kit.engine.snapshots import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Snapshot, read_config
from bald_verify.errors import UnusableInput
from bald_verify.terminal import quote

_PEFT_PREFIX = "base_model.model."
_KEY = re.compile(r"(?P<layer>.+?)\.(?P<part>(?:lora_|base_layer\.|token_adapter\.).*|[^.]+)")
# Where the text decoder sits: in a multimodal wrapper, in an older wrapper, and on its own.
_DECODER_PREFIXES = ("model.language_model.", "language_model.model.", "model.")
# These rewrite the base's weights as they attach.
_BASE_CHANGING_INITS = ("pissa", "olora", "corda", "loftq", "lora_ga")


class _Mismatch(Exception):
    pass


@contextmanager
def adapter_attached(model: PreTrainedModel, base_name: str, adapter: Snapshot) -> Iterator[None]:
    children = [(module, dict(module._modules)) for module in model.modules()]
    trainable = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
    try:
        try:
            with explaining_out_of_memory(f"attaching {adapter.name}", "free some memory or use a larger machine"):
                _attach(model, adapter, overwritten)
        except (_Mismatch, ValueError, TypeError, KeyError, RuntimeError, re.error) as error:
            problem = " ".join(str(error).split()[:40]) if isinstance(error, RuntimeError) else first_line(error)
            raise UnusableInput(
                f"the adapter {adapter.name} does not fully attach to {base_name}: {problem}. "
                "Check that it is a complete LoRA adapter, trained on this base"
            ) from error
        yield
    finally:
        for module, before in children:
            module._modules.update(before)
        for tensor, original in overwritten:
            tensor.data.copy_(original)
        for parameter, requires_grad in trainable:
            parameter.requires_grad_(requires_grad)
        vars(model).pop("peft_config", None)


def _attach(model: PreTrainedModel, adapter: Snapshot, overwritten: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    config = _read_lora_config(adapter)
    modules = dict(model.named_modules())
    tensors, targets = {}, set()
    for key, tensor in load_file(adapter.folder / ADAPTER_WEIGHTS).items():
        parsed = _KEY.fullmatch(key.removeprefix(_PEFT_PREFIX))
        layer = parsed and _locate(parsed["layer"], modules)
        if not parsed or not layer:
            raise _Mismatch(f"the model has no layer for its tensor {key}")
        name = f"{_PEFT_PREFIX}{layer}.{parsed['part']}"
        if name in tensors:
            raise _Mismatch(f"it holds two tensors for {layer}.{parsed['part']}")
        if not tensor.isfinite().all():
            raise _Mismatch(f"its tensor {key} holds NaN or infinity")
        tensors[name] = tensor
        if parsed["part"].startswith("lora_"):
            targets.add(layer)
        # Trained biases and saved embeddings are loaded into the base's own tensors.
        elif isinstance(own := getattr(modules[layer], parsed["part"].removeprefix("base_layer."), None), torch.Tensor):
            overwritten.append((own, own.detach().clone()))
    _check_coverage(model, config, modules, targets)

    exact = dataclasses.replace(
        config,
        target_modules="|".join(map(re.escape, sorted(targets))),
        rank_pattern={_locate(key, modules) or key: rank for key, rank in (config.rank_pattern or {}).items()},
        alpha_pattern={_locate(key, modules) or key: alpha for key, alpha in (config.alpha_pattern or {}).items()},
        exclude_modules=None,
        layers_to_transform=None,
        layers_pattern=None,
        init_lora_weights=True,
        inference_mode=True,
    )
    with warnings.catch_warnings(action="ignore"):  # what PEFT warns of is checked here
        wrapper = PeftModel(model, exact).eval()
        result: Any = set_peft_model_state_dict(wrapper, tensors)
    if result.unexpected_keys:
        raise _Mismatch(f"its tensor {result.unexpected_keys[0]} would be ignored")
    if missing := [key for key in result.missing_keys if "lora_" in key]:
        raise _Mismatch(f"it lacks the tensor {missing[0].replace('.default', '')}")


def _read_lora_config(adapter: Snapshot) -> LoraConfig:
    stated = read_config(adapter.folder / ADAPTER_CONFIG)
    if stated.get("peft_type") != "LORA":
        raise _Mismatch(f'its peft_type is {quote(stated.get("peft_type"))}, and only "LORA" is supported')
    if str(stated.get("init_lora_weights")).lower().startswith(_BASE_CHANGING_INITS):
        raise _Mismatch(
            f"init_lora_weights = {quote(stated['init_lora_weights'])} changes the base's weights; "
            "save it as plain LoRA with PEFT's path_initial_model_for_weight_conversion"
        )
    for option in ("layer_replication", "target_parameters", "alora_invocation_tokens"):
        if stated.get(option):
            raise _Mismatch(f"it uses {option}, which is not supported")
    known = {field.name for field in dataclasses.fields(LoraConfig) if field.init}
    if unknown := sorted(key for key, value in stated.items() if value and key not in known):
        raise _Mismatch(f"it sets {unknown[0]}, which this version of peft would ignore; upgrade peft")
    return LoraConfig(**{key: value for key, value in stated.items() if key in known})


def _spellings(name: str) -> list[str]:
    prefix = next((prefix for prefix in _DECODER_PREFIXES if name.startswith(prefix)), None)
    if prefix is None:
        return [name, name.removeprefix("language_model.")]
    return [name, *(other + name.removeprefix(prefix) for other in _DECODER_PREFIXES)]


def _locate(layer: str, modules: dict[str, nn.Module]) -> str | None:
    name = next((name for name in _spellings(layer) if name in modules), None)
    # Gemma 4 wraps some linears in a clipping class that PEFT rejects; the adapter goes on the linear inside.
    return f"{name}.linear" if isinstance(modules.get(f"{name}.linear"), nn.Linear) else name


def _check_coverage(
    model: PreTrainedModel, config: LoraConfig, modules: dict[str, nn.Module], targets: set[str]
) -> None:
    decoder = set(model.get_decoder().modules())
    if not any(modules[name] in decoder or modules[name] is model.get_output_embeddings() for name in targets):
        raise _Mismatch("none of its tensors belongs to the language model, so it would do nothing")
    stated = config.target_modules
    for name, module in modules.items():
        if module in decoder and isinstance(module, nn.Linear) and name not in targets and stated:
            matches = [check_target_module_exists(config, spelling) for spelling in _spellings(name)]
            # An exclusion is falsy but not False or None, and wins under whichever spelling it was written.
            if any(matches) and all(match or match in (False, None) for match in matches):
                raise _Mismatch(f"its config targets {name}, but it holds no tensors for that layer")
