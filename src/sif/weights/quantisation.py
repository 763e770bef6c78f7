"""bitsandbytes' 4-bit and 8-bit formats, in numpy. Its own code needs torch, and dequantises only whole tensors."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from sif.errors import InputError
from sif.weights.tensors import FLOAT_TYPES, MIN_SIDE, Floats, Matrix, StoredTensor, as_matrices, damaged

MAX_STATE = 4096  # bytes of JSON
MAX_UNREADABLE = 0.1  # of a checkpoint's matrices


class _State(BaseModel):
    """The JSON that bitsandbytes stores beside a 4-bit weight."""

    shape: tuple[PositiveInt, PositiveInt]
    blocksize: Annotated[int, Field(gt=0, le=4096)]
    nested_blocksize: Annotated[int, Field(gt=0, le=4096)] | None = None
    nested_offset: float = 0


def dequantised(tensors: Mapping[str, StoredTensor], model: str) -> Iterator[Matrix]:
    """The matrices of a safetensors checkpoint. One that is quantised by another library is refused."""
    unreadable = []
    for name, tensor in tensors.items():
        state = tensors.get(f"{name}.quant_state.bitsandbytes__nf4") or tensors.get(
            f"{name}.quant_state.bitsandbytes__fp4"
        )
        row_maxima = tensors.get(f"{name.removesuffix('weight')}SCB")
        if state:
            yield from _four_bit(tensor, state, tensors)
        elif row_maxima and tensor.dtype == "I8" and len(tensor.shape) == 2:
            yield from _eight_bit(tensor, row_maxima)
        elif tensor.dtype in FLOAT_TYPES:
            yield from as_matrices(name, tensor.shape, tensor.read_floats)
        elif _is_matrix(tensor):
            unreadable.append(tensor)
    if len(unreadable) > MAX_UNREADABLE * sum(map(_is_matrix, tensors.values())):
        raise InputError(
            f"{model} stores weights as {unreadable[0].dtype[:20]}, as GPTQ, AWQ, FP8 and MLX do, which cannot be "
            "compared: dequantise it with the tool that made it, and save it as safetensors."
        )


def _is_matrix(tensor: StoredTensor) -> bool:
    return sum(side >= MIN_SIDE // 2 for side in tensor.shape) >= 2


def _eight_bit(codes: StoredTensor, row_maxima: StoredTensor) -> Iterator[Matrix]:
    """weight = code × the largest magnitude in its row / 127"""
    columns = codes.shape[1]

    def read_values(start: int, stop: int) -> Floats:
        rows = np.frombuffer(codes.read_bytes(start, stop), np.int8).reshape(-1, columns)
        scales = row_maxima.read_floats(start // columns, stop // columns) / np.float32(127)
        return rows * scales[:, None]

    return as_matrices(codes.name, codes.shape, read_values, quantised=True)


def _four_bit(
    packed: StoredTensor, stored_state: StoredTensor, tensors: Mapping[str, StoredTensor]
) -> Iterator[Matrix]:
    """weight = level[code] × the largest magnitude in its block. Those magnitudes may be 8-bit codes in turn."""
    try:
        state = _State.model_validate_json(stored_state.read_bytes(0, min(stored_state.nbytes, MAX_STATE)))
        names = ["absmax", "quant_map", *(["nested_absmax", "nested_quant_map"] if state.nested_blocksize else [])]
        extra = {name: tensors[f"{packed.name}.{name}"] for name in names}
    except (ValidationError, KeyError):
        raise damaged(packed.path, f"the 4-bit settings of {packed.name[:80]} are incomplete") from None
    if math.prod(state.shape) > 2 * packed.nbytes:
        raise damaged(packed.path, f"{packed.name[:80]} is too short")

    def read_maxima(start: int, stop: int) -> Floats:
        if not state.nested_blocksize:
            return extra["absmax"].read_floats(start, stop)
        codes = np.frombuffer(extra["absmax"].read_bytes(start, stop), np.uint8)
        blocks = np.arange(start, stop) // state.nested_blocksize
        scales = extra["nested_absmax"].read_floats(blocks[0], blocks[-1] + 1)[blocks - blocks[0]]
        maxima: Floats = extra["nested_quant_map"].read_floats(0, 256).take(codes) * scales
        return maxima + np.float32(state.nested_offset)

    def read_values(start: int, stop: int) -> Floats:
        pairs = np.frombuffer(packed.read_bytes(start // 2, (stop + 1) // 2), np.uint8)
        codes = np.stack([pairs >> 4, pairs & 15], axis=1).ravel()[start % 2 :][: stop - start]
        maxima = read_maxima(start // state.blocksize, (stop - 1) // state.blocksize + 1)
        scales = maxima.repeat(state.blocksize)[start % state.blocksize :][: stop - start]
        return extra["quant_map"].read_floats(0, 16).take(codes) * scales

    return as_matrices(packed.name, state.shape, read_values, quantised=True)
