"""oneDNN's matrix products, for x86 CPUs.

torch sends float32 products to MKL, which runs at half the speed on AMD processors with AVX-512. Both compute in true
float32.
"""

import torch
from torch import Tensor

_TYPICAL_STEP_TOKENS = 256  # a hint for the packed layout; any number of tokens works
_WIDENED_AT_ONCE = 1 << 21  # weights, which then stay in the processor's cache
_LEAST_TOKENS_TO_WIDEN = 4


def multiplies(device: torch.device, dtype: torch.dtype) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if device.type != "cpu" or not x86 or not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported()))


def pack(weight: Tensor) -> Tensor:
    """A copy in the layout that `linear` reads fastest."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_STEP_TOKENS)
    return packed


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A transposed `weight` costs no copy."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return output


def widening_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For a processor on which oneDNN cannot multiply bfloat16, and torch's own product has an eighth of the speed.

    Like any bfloat16 product, it sums in float32 and rounds once.
    """
    if inputs.shape[:-1].numel() < _LEAST_TOKENS_TO_WIDEN:
        return torch.nn.functional.linear(inputs, weight, bias)
    wide, size, parts = inputs.float(), max(1, _WIDENED_AT_ONCE // weight.shape[1]), []
    for start in range(0, len(weight), size):
        own = slice(start, start + size)
        parts.append(linear(wide, weight[own].float(), None if bias is None else bias[own].float()).to(inputs.dtype))
    return torch.cat(parts, dim=-1)
