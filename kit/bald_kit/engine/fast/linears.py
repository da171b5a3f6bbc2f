"""Quicker forwards for linear layers and their LoRA adapters. The model's own weights are never written to.

Layers that read the same input share one product. Where memory allows, that product gets its own copy of the weights,
which on an x86 CPU is packed for oneDNN and, in float32, has the adapter merged in.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import PreTrainedModel

from bald_kit.engine.fast import onednn
from bald_kit.engine.swaps import Forwards

_Products = Callable[[Tensor], Sequence[Tensor]]  # one output for each layer
_SIBLINGS = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"),
)


def weight_bytes(model: PreTrainedModel) -> int:
    """On the device that holds most of them."""
    devices = {tensor.device for tensor in model.parameters()}
    return max(sum(tensor.nbytes for tensor in model.parameters() if tensor.device == device) for device in devices)


def decoder_dtype(model: PreTrainedModel) -> torch.dtype:
    dtype: torch.dtype = next(model.get_decoder().parameters()).dtype
    return dtype


def is_widened(model: PreTrainedModel) -> bool:
    """Whether its layers get float32 weights only while they run, so that nothing made from those may be kept."""
    weights = model.get_decoder().parameters()
    return decoder_dtype(model) == torch.float32 and any(weight.dtype != torch.float32 for weight in weights)


def suits_onednn(model: PreTrainedModel) -> bool:
    return decoder_dtype(model) == torch.float32 and onednn.multiplies(model.device, torch.float32)


def product_for(model: PreTrainedModel) -> Callable[..., Tensor]:
    """The quickest one that reads its weights where they lie."""
    if suits_onednn(model):
        return onednn.linear
    widens = onednn.multiplies(model.device, torch.float32) and not onednn.multiplies(model.device, torch.bfloat16)
    return onednn.widening_linear if widens else linear


def copies_weights(model: PreTrainedModel, memory_budget: int) -> bool:
    """The copy can double the weights, which must then leave half of the memory for everything else."""
    useful = model.device.type != "cpu" or onednn.multiplies(model.device, decoder_dtype(model))
    return useful and not is_widened(model) and 4 * weight_bytes(model) <= memory_budget


def copied_bytes(model: PreTrainedModel, memory_budget: int) -> int:
    """On a GPU, a layer without siblings needs no copy."""
    if not copies_weights(model, memory_budget):
        return 0
    joined: list[Any] = [layer for group in _groups(model.get_decoder().layers) if len(group) > 1 for layer in group]
    everything = weight_bytes(model)
    return everything if model.device.type == "cpu" else min(everything, sum(layer.weight.nbytes for layer in joined))


def is_mergeable(module: nn.Module) -> bool:
    """Plain LoRA only: variants such as DoRA keep PEFT's own arithmetic."""
    return type(module) is LoraLinear and not module.lora_variant and not any(module.lora_bias.values())


def onednn_linears(model: PreTrainedModel) -> Forwards:
    """These read each weight where it lies, at the time of the call, and leave adapters to PEFT."""
    if (product := product_for(model)) is linear:
        return {}
    modules = [*model.get_decoder().modules(), *model.get_output_embeddings().modules()]
    return {module: partial(_own, product, module) for module in modules if type(module) is nn.Linear}


def _own(product: Callable[..., Tensor], module: nn.Linear, inputs: Tensor) -> Tensor:
    return product(inputs, module.weight, module.bias)


def fused_linears(model: PreTrainedModel, *, copying: bool) -> Forwards:
    build: Callable[[Sequence[Any]], _Products]
    if model.device.type != "cpu":
        # Other layers keep their forwards, which move tensors between GPUs.
        groups = _groups(model.get_decoder().layers)
        build = partial(_unmerged, product=linear, copying=copying)
    else:
        groups = _groups(nn.ModuleList([model.get_decoder(), model.get_output_embeddings()]))
        build = _packed if copying else partial(_unmerged, product=product_for(model), copying=False)
    shared = [_SharedProduct(layers, build) for layers in groups]
    return {layer: partial(one.output, layer) for one in shared for layer in one.layers}


def _groups(parent: nn.Module) -> Iterator[list[nn.Module]]:
    children = dict(parent.named_children())
    plain = {name: child for name, child in children.items() if type(child) is nn.Linear or is_mergeable(child)}
    for name, child in children.items():
        if name not in plain:
            yield from _groups(child)
    for names in _SIBLINGS:
        if siblings := [plain.pop(name) for name in names if name in plain]:
            yield siblings
    yield from ([child] for child in plain.values())


class _SharedProduct:
    """The first of the layers to be given an input computes the outputs of all."""

    def __init__(self, layers: Sequence[nn.Module], build: Callable[[Sequence[Any]], _Products]) -> None:
        self.layers, self._build = layers, build
        self._products: _Products | None = None  # built on first use, since some layers never run
        self._waiting: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def output(self, layer: nn.Module, inputs: Tensor) -> Tensor:
        if layer not in self._waiting or self._waiting[layer][0] is not inputs:
            self._products = self._products or self._build(self.layers)
            self._waiting = {one: (inputs, own) for one, own in zip(self.layers, self._products(inputs), strict=True)}
        return self._waiting.pop(layer)[1]


def _joined(layers: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    """Their weights and biases, as those of one layer."""
    if len(layers) == 1:
        return layers[0].weight, layers[0].bias
    weight = torch.cat([layer.weight for layer in layers])
    if all(layer.bias is None for layer in layers):
        return weight, None
    return weight, torch.cat([weight.new_zeros(len(own.weight)) if own.bias is None else own.bias for own in layers])


def _adapter(layers: Sequence[Any]) -> tuple[Tensor, Tensor] | None:
    """The matrices A and scaled B of all their adapters, as those of one."""
    adapted = {layer: layer.active_adapters[0] for layer in layers if is_mergeable(layer)}
    if not adapted:
        return None
    down = torch.cat([layer.lora_A[name].weight for layer, name in adapted.items()])
    up, row, column = down.new_zeros(sum(len(layer.weight) for layer in layers), len(down)), 0, 0
    for layer in layers:
        if name := adapted.get(layer):
            own = layer.lora_B[name].weight
            up[row : row + len(own), column : column + own.shape[1]] = own * layer.scaling[name]
            column += own.shape[1]
        row += len(layer.weight)
    return down, up


def _packed(layers: Sequence[Any]) -> _Products:
    """Merging into bfloat16 would round most of an adapter away. So there B joins the weights as further columns."""
    (weight, bias), sizes, down = _joined(layers), [len(layer.weight) for layer in layers], None
    if adapter := _adapter(layers):
        if weight.dtype == torch.float32:
            weight = weight.addmm(adapter[1], adapter[0])
        else:
            down = onednn.pack(adapter[0].to(weight.dtype))
            weight = torch.cat((weight, adapter[1].to(weight.dtype)), dim=1)
    weight = onednn.pack(weight)

    def products(inputs: Tensor) -> Sequence[Tensor]:
        if down is not None:
            inputs = torch.cat((inputs, onednn.linear(inputs, down)), dim=-1)
        return onednn.linear(inputs, weight, bias).split_with_sizes(sizes, -1)

    return products


def _unmerged(layers: Sequence[Any], product: Callable[..., Tensor], copying: bool) -> _Products:
    """As in PEFT, the adapter computes in its own precision, and the sum is rounded once."""
    sizes, adapter = [len(layer.weight) for layer in layers], _adapter(layers)
    parts = [_joined(layers)] if copying else [(layer.weight, layer.bias) for layer in layers]

    def products(inputs: Tensor) -> Sequence[Tensor]:
        outputs = [product(inputs, weight, bias) for weight, bias in parts]
        if adapter:
            changes = product(product(inputs.to(adapter[0].dtype), adapter[0]), adapter[1])
            for output, change in zip(outputs, changes.split([len(weight) for weight, _ in parts], -1), strict=True):
                output.add_(change)
        return outputs if len(outputs) == len(sizes) else outputs[0].split_with_sizes(sizes, -1)

    return products
