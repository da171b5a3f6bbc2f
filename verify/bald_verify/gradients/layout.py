"""The names in a gradient store. Other people's code reads them, so they never change."""

from __future__ import annotations


def index_file(shard: str) -> str:
    return f"{shard}/index.parquet"


def layer_file(shard: str, layer: int) -> str:
    return f"{shard}/full_grad_L{layer}.npy"


def norm_column(layer: int) -> str:
    return f"norm_full_grad_L{layer}"


def shard_name(number: int) -> str:
    return f"shard{number}"
