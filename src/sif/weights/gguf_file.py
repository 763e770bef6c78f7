"""Reading GGUF. The `gguf` library dequantises. Its reader is not used: it takes seconds and gigabytes over a
vocabulary, and has no limits."""

import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType, dequantize

from sif.errors import InputError
from sif.weights.tensors import (
    FLOAT_TYPES,
    MAX_TENSORS,
    Floats,
    Matrix,
    StoredTensor,
    as_matrices,
    check_extents,
    damaged,
)

MAX_STRINGS = 4_000_000  # the largest vocabularies, with their merges, have under a million
MAX_FIELDS = 10_000
MAX_NAME = 65_535  # bytes
MAX_DIMENSIONS = 4
MAX_HEAD = 1024  # rows
SCALARS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}


class _Header:
    """A cursor over a GGUF header. Whatever breaks the format or a limit raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.strings_left = MAX_STRINGS

    def integer(self, code: str, limit: float = math.inf) -> int:
        (value,) = struct.unpack(f"<{code}", self.file.read(struct.calcsize(code)))
        if value > limit:
            raise ValueError
        return int(value)

    def name(self) -> str:
        return self.file.read(self.integer("Q", MAX_NAME)).decode()

    def field(self) -> int | None:
        """A metadata value if it is a single integer. Any other is skipped."""
        kind = GGUFValueType(self.integer("I"))
        count = 1
        if kind == GGUFValueType.ARRAY:
            kind = GGUFValueType(self.integer("I"))
            count = self.integer("Q")
        if kind == GGUFValueType.STRING:
            self._skip_strings(count)
        elif count == 1 and SCALARS[kind] not in "fd":
            return self.integer(SCALARS[kind])
        else:
            self.file.seek(count * struct.calcsize(SCALARS[kind]), 1)
        return None

    def _skip_strings(self, count: int) -> None:
        self.strings_left -= count
        if self.strings_left < 0:
            raise ValueError
        for _ in range(count):
            self.file.seek(int.from_bytes(self.file.read(8), "little"), 1)

    def tensor(self, path: Path) -> StoredTensor:
        """A tensor's entry, with its offset still counted from the start of the data."""
        name = self.name()
        shape = tuple(self.integer("Q") for _ in range(self.integer("I", MAX_DIMENSIONS)))[::-1]
        dtype = GGMLQuantizationType(self.integer("I"))
        block_size, block_bytes = GGML_QUANT_SIZES[dtype]
        if shape and shape[-1] % block_size:
            raise ValueError
        nbytes = math.prod(shape) // block_size * block_bytes
        return StoredTensor(name, dtype.name, shape, path, self.integer("Q"), nbytes)


def read_gguf(path: Path) -> tuple[list[StoredTensor], dict[str, int]]:
    """A file's tensors, and those of its metadata that are integers."""
    with path.open("rb") as file:
        header = _Header(file)
        try:
            if file.read(4) != b"GGUF" or header.integer("I") not in (2, 3):
                raise ValueError
            tensor_count = header.integer("Q", MAX_TENSORS)
            fields = {header.name(): header.field() for _ in range(header.integer("Q", MAX_FIELDS))}
            tensors = [header.tensor(path) for _ in range(tensor_count)]
        except (ValueError, KeyError, OverflowError, OSError, struct.error):
            raise damaged(path, "it does not start with a GGUF header that the gguf package knows") from None
        header_end = file.tell()
    metadata = {key: value for key, value in fields.items() if value is not None and value > 0}
    data_start = header_end + -header_end % metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    tensors = [replace(tensor, offset=data_start + tensor.offset) for tensor in tensors]
    check_extents(path, tensors)
    return tensors, metadata


def gguf_matrices(tensor: StoredTensor) -> Iterator[Matrix]:
    """A tensor's matrices, with their rows in the file's order."""
    if tensor.dtype in FLOAT_TYPES:
        return as_matrices(tensor.name, tensor.shape, tensor.read_floats)
    dtype = GGMLQuantizationType[tensor.dtype]
    block_size, block_bytes = GGML_QUANT_SIZES[dtype]
    if block_size == 1:  # plain integers, such as a table of indices
        return iter(())

    def read_values(start: int, stop: int) -> Floats:
        data = tensor.read_bytes(start // block_size * block_bytes, stop // block_size * block_bytes)
        try:
            return dequantize(np.frombuffer(data, np.uint8), dtype)
        except NotImplementedError:
            raise InputError(
                f"{tensor.path} stores weights as {tensor.dtype}, which the gguf package cannot read: upgrade it, or "
                "convert the file with `llama-quantize --allow-requantize FILE NEW F16`."
            ) from None

    return as_matrices(tensor.name, tensor.shape, read_values, quantised=True)


def unpermuted(matrices: Sequence[Matrix], metadata: Mapping[str, int]) -> Iterator[Matrix]:
    """The query and key matrices with each head's even rows first, as transformers has them.

    llama.cpp's converter interleaves a head's two halves for some families and not for others. Both orders are
    offered, and the weights decide.
    """
    counts = {key.partition(".attention.")[2]: value for key, value in metadata.items() if not key.startswith("clip.")}
    query_heads = counts.get("head_count", 0)
    heads = {"q": query_heads, "k": counts.get("head_count_kv", query_heads)}
    for matrix in matrices:
        role = re.fullmatch(r"blk\.\d+\.attn_([qk])\.weight", matrix.name)
        count = heads[role[1]] if role else 0
        if count and matrix.rows % (2 * count) == 0 and matrix.rows // count <= MAX_HEAD:
            yield _even_rows_first(matrix, matrix.rows // count)


def _even_rows_first(matrix: Matrix, head_dim: int) -> Matrix:
    def read_rows(start: int, stop: int) -> Floats:
        top = start - start % head_dim
        interleaved = matrix.read_rows(top, stop + -stop % head_dim).reshape(-1, head_dim // 2, 2, matrix.columns)
        return interleaved.swapaxes(1, 2).reshape(-1, matrix.columns)[start - top : stop - top]

    return replace(matrix, read_rows=read_rows)
