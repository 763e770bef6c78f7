"""Reading safetensors' headers. Its library cannot give numpy a slice of bfloat16."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError

from sif.weights.tensors import StoredTensor, check_extents, damaged

MAX_HEADER = 32 << 20  # bytes; a tensor takes about 150
ITEM_SIZES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "I8": 1, "U8": 1}


class _Entry(BaseModel):
    dtype: str
    shape: Annotated[tuple[NonNegativeInt, ...], Field(max_length=16)]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_Metadata = dict[str, str] | None
_HEADER: TypeAdapter[dict[str, _Entry | _Metadata]] = TypeAdapter(dict[str, _Entry | _Metadata])


def read_safetensors(path: Path) -> list[StoredTensor]:
    """The tensors that a file's header lists."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = _HEADER.validate_json(file.read(length) if length <= MAX_HEADER else b"")
        except ValidationError:
            raise damaged(path, "it does not start with a safetensors header") from None
    tensors = []
    for name, entry in header.items():
        if not isinstance(entry, _Entry):
            continue
        start, stop = entry.data_offsets
        item_size = ITEM_SIZES.get(entry.dtype)
        if start > stop or (item_size and stop - start != item_size * math.prod(entry.shape)):
            raise damaged(path, f"{name[:80]} has the wrong size")
        tensors.append(StoredTensor(name, entry.dtype, entry.shape, path, 8 + length + start, stop - start))
    check_extents(path, tensors)
    return tensors
