"""Tensors as they lie in a file, and the matrices that they stand for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sif.errors import InputError

Floats = NDArray[np.float32]

FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
MAX_TENSORS = 500_000  # the largest mixtures of experts have about 140,000
MAX_ROW = 1 << 20  # values
MIN_SIDE = 8  # a narrower matrix could resemble another by chance


def damaged(path: Path, why: str) -> InputError:
    """The error for a file that breaks its format."""
    return InputError(f"{path} is damaged ({why}): download it again.")


@dataclass(frozen=True)
class StoredTensor:
    """A run of bytes in a file, and what its header says of them."""

    name: str
    dtype: str  # as safetensors or GGUF spells it
    shape: tuple[int, ...]
    path: Path
    offset: int
    nbytes: int

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def item_size(self) -> int:
        """The bytes in each value of a floating-point tensor."""
        return np.dtype(FLOAT_TYPES[self.dtype]).itemsize

    def read_bytes(self, start: int, stop: int) -> bytes:
        """The tensor's bytes from `start` to `stop`."""
        if not 0 <= start <= stop <= self.nbytes:
            raise damaged(self.path, f"{self.name[:80]} is too short")
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offset + start)
            return file.read(stop - start)

    def read_floats(self, start: int, stop: int) -> Floats:
        """The values from `start` to `stop` of a floating-point tensor, in row-major order."""
        if self.dtype not in FLOAT_TYPES:
            raise damaged(self.path, f"{self.name[:80]} does not hold floating-point numbers")
        return self.decode(self.read_bytes(start * self.item_size, stop * self.item_size))

    def chunks(self, length: int) -> Iterator[bytes]:
        """All the tensor's bytes. The file stays open, so that the system reads ahead."""
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offset)
            for start in range(0, self.nbytes, length):
                yield file.read(min(length, self.nbytes - start))

    def decode(self, data: bytes) -> Floats:
        """The values in some of a floating-point tensor's bytes."""
        values = np.frombuffer(data, FLOAT_TYPES[self.dtype])
        if self.dtype == "BF16":  # the upper half of a float32
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False)


def check_extents(path: Path, tensors: list[StoredTensor]) -> None:
    """Refuse tensors that overlap or end past the file, so that no header costs more than its file's size."""
    end = 0
    for tensor in sorted(tensors, key=lambda tensor: (tensor.offset, tensor.nbytes)):
        if tensor.offset < end:
            raise damaged(path, "its tensors overlap")
        end = tensor.offset + tensor.nbytes
    if end > path.stat().st_size:
        raise damaged(path, "it is cut short")


@dataclass(frozen=True)
class Matrix:
    """A matrix of weights, whose rows are read and dequantised on demand."""

    name: str
    rows: int
    columns: int
    read_rows: Callable[[int, int], Floats]  # start, stop -> [stop - start, columns]
    quantised: bool = False

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.rows * self.columns

    def slices(self, count: int) -> Iterator["Matrix"]:
        """The matrix as `count` matrices of equal height."""
        height = self.rows // count
        for top in range(0, self.rows, height):
            yield self._slice(top, height)

    def _slice(self, top: int, height: int) -> "Matrix":
        return replace(self, rows=height, read_rows=lambda start, stop: self.read_rows(top + start, top + stop))


def as_matrices(
    name: str, shape: tuple[int, ...], read_values: Callable[[int, int], Floats], *, quantised: bool = False
) -> Iterator[Matrix]:
    """A tensor's matrices: one for a linear layer or a convolution, and one for each expert of a stack.

    A vector gives none. Norm weights are near 1 and biases near 0 in every model, so they are no evidence.
    """
    sides = [side for side in shape if side != 1]
    if len(sides) < 2:
        return
    is_stack = len(sides) == 3 and min(sides[1:]) >= 4 * MIN_SIDE
    count = sides[0] if is_stack else 1
    rows = sides[1] if is_stack else sides[0]
    columns = math.prod(sides) // max(count * rows, 1)
    if count and rows >= MIN_SIDE and MIN_SIDE <= columns <= MAX_ROW:

        def read_rows(start: int, stop: int) -> Floats:
            return read_values(start * columns, stop * columns).reshape(-1, columns)

        yield from Matrix(name, count * rows, columns, read_rows, quantised).slices(count)
