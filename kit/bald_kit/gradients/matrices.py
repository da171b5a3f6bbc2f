"""Vectors as the store and the reader folder keep them: float16 unit rows, with float32 norms beside them."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bald_verify.errors import Malformed
from bald_verify.files import Files


def split_norms(vectors: NDArray[np.float32]) -> tuple[NDArray[np.float16], NDArray[np.float32]]:
    """Along the last axis. A zero vector stays zero."""
    norms = np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return (vectors / np.where(norms > 0, norms, 1)).astype(np.float16), norms[..., 0].astype(np.float32)


def npy_bytes(matrix: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(matrix))
    return buffer.getvalue()


def parquet_bytes(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def read_matrix(files: Files, name: str, where: str) -> NDArray[Any]:
    try:
        with files.open(name) as stream:
            matrix: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, Malformed) as error:
        raise Malformed(f"{where}: cannot read {name} ({error}); copy it again") from None
    if matrix.ndim != 2 or matrix.dtype.kind != "f":
        raise Malformed(f"{where}: {name} is {matrix.dtype} {matrix.shape}, expected a matrix of floats")
    return matrix


def read_table(files: Files, name: str, where: str, needed: list[str]) -> pa.Table:
    try:
        with files.open(name) as stream:
            table = pq.ParquetFile(pa.BufferReader(stream.read())).read(use_threads=False)
    except (pa.ArrowException, OSError, Malformed) as error:
        raise Malformed(f"{where}: cannot read {name} ({error}); copy it again") from None
    for column in needed:
        if column not in table.column_names or table[column].null_count:
            raise Malformed(f"{where}: {name} lacks the column {column}, or values in it")
    return table
