"""Settings of the whole process, which a command may choose and a library may not."""

import ctypes
import gc
import os
import platform
import sys

from bald_kit.engine.spinning import spin_only_on_free_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class _ImportsFirst:
    """Importing torch and transformers makes a million lasting objects, and scanning them for garbage takes a second.

    So for as long as modules are being imported, the garbage collector runs seldom.
    """

    def __init__(self) -> None:
        self._usual, self._num_modules = gc.get_threshold()[0], 0

    def __call__(self, phase: str, _: object) -> None:
        if phase == "stop":
            gc.set_threshold(200_000 if len(sys.modules) > self._num_modules else self._usual)
            self._num_modules = len(sys.modules)


def _keep_freed_memory() -> None:
    """Or each layer's activations go back to the system, which clears them again for the next layer."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _limit_shape_caches() -> None:
    """torch and oneDNN each cache compiled code for 1,024 shapes, up to 0.7 GB, and steps seldom repeat a shape."""
    for cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "160")


def set_process_defaults() -> None:
    """These take effect as torch is imported."""
    if not any(isinstance(callback, _ImportsFirst) for callback in gc.callbacks):
        gc.callbacks.append(_ImportsFirst())
    spin_only_on_free_cores()
    _keep_freed_memory()
    _limit_shape_caches()
    # Or torch compiles a Triton kernel for some products on a GPU, and crashes where it cannot: without a C compiler or
    # Python's headers, on NixOS, or in a read-only container.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
