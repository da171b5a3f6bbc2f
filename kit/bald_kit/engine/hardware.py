"""Chooses the device, describes the machine, and turns an allocator's failure into advice."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import get_args

import psutil
import torch

from bald_kit.engine.control_groups import memory_limits
from bald_kit.engine.locks import matching_lock
from bald_kit.engine.settings import Device, Dtype
from bald_kit.errors import OutOfMemory
from bald_verify.errors import UnusableInput

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "safetensors")
_GPU_MEMORY_GRAINS = 16
# On the host, torch reports a failed allocation as a plain RuntimeError.
_ALLOCATION_FAILURES = ("can't allocate memory", "cannot allocate memory", "out of memory", "bad_alloc", "alloc_failed")


def wanted_device(requested: Device) -> str:
    """BALD_KIT_DEVICE says what "auto" means. The GPU image and the flake set it, so as never to fall back unasked."""
    wanted = (os.environ.get("BALD_KIT_DEVICE") or "auto") if requested == "auto" else requested
    if wanted not in get_args(Device):
        raise UnusableInput(f"BALD_KIT_DEVICE is {wanted!r}; set it to auto, cpu or cuda")
    return wanted


def pick_device(requested: Device) -> str:
    wanted = wanted_device(requested)
    if wanted == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if wanted == "cuda":
        raise UnusableInput(
            "torch sees no CUDA device; `bald-kit doctor` says why, and which flag a container needs. "
            "To use the CPU, give `--device cpu` or set BALD_KIT_DEVICE=cpu"
        )
    return "cpu"


def default_dtype(device: str) -> Dtype:
    return "float32" if device == "cpu" else "bfloat16"


def dtype_to_rerun(recorded: Dtype | None, device: str) -> Dtype:
    """Never coarser than the precision in which the responses were generated."""
    return "float32" if recorded == "float32" else default_dtype(device)


def describe_software() -> dict[str, str | None]:
    versions = {name: version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **versions, "lock": matching_lock()}


def describe_hardware(device: str) -> dict[str, str | int]:
    """What can change rounding. No host names, paths or times."""
    if device == "cpu":
        return {
            "device": "cpu",
            "architecture": platform.machine(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
        }
    return {
        "device": "cuda",
        "name": torch.cuda.get_device_name(),
        "count": torch.cuda.device_count(),
        "capability": ".".join(map(str, torch.cuda.get_device_capability())),
        "cuda": str(torch.version.cuda),
    }


def memory_budget(device: str) -> int:
    """The bytes that weights and work may share, on the host or on each GPU that this process uses.

    Batch sizes follow from it, and rounding from them, so it is made to come out the same on every run: the host's
    whole allowance, or what other processes leave of a GPU, rounded down. A loaded model does not change it.
    """
    if device == "cpu":
        return min([psutil.virtual_memory().total, *memory_limits()])
    budgets = []
    # Another job on a GPU that holds nothing of ours must not count, and even asking would take memory there.
    used = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_allocated(gpu)]
    for gpu in used or [torch.cuda.current_device()]:
        free, total = torch.cuda.mem_get_info(gpu)
        grain = total // _GPU_MEMORY_GRAINS
        budgets.append((free + torch.cuda.memory_reserved(gpu)) // grain * grain)
    return min(budgets)


@contextmanager
def explaining_out_of_memory(doing: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if typed or any(sign in str(error).lower() for sign in _ALLOCATION_FAILURES):
            raise OutOfMemory(f"ran out of memory while {doing}; {remedy}") from error
        raise
