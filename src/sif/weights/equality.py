"""Whether two checkpoints hold the very same values, under any names and in any shards."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sif.progress import Progress
from sif.weights.tensors import FLOAT_TYPES, Floats, StoredTensor

CHUNK = 1 << 18  # bytes or values; two chunks fit in a core's cache
ENDS = 64  # values, at each end of a tensor


def same_values(first: Sequence[StoredTensor], second: Sequence[StoredTensor], progress: Progress) -> bool:
    """Whether each tensor of either has an equal in the other. Both are read whole, unless a difference shows."""
    first_groups = _by_ends(first)
    second_groups = _by_ends(second)
    if first_groups.keys() != second_groups.keys():
        return False
    for done, (key, (tensor, *repeats)) in enumerate(first_groups.items()):
        progress("Checking every weight", done, len(first_groups))
        if not all(_equal(tensor, other) for other in repeats + second_groups[key]):
            return False
    return True


def _by_ends(tensors: Sequence[StoredTensor]) -> dict[tuple[int, bytes], list[StoredTensor]]:
    """Tensors by their length and their first and last values. Tied weights may be stored once or twice."""
    groups = defaultdict(list)
    for tensor in tensors:
        is_float = tensor.dtype in FLOAT_TYPES
        length = tensor.size if is_float else tensor.nbytes
        spans = [(0, min(ENDS, length)), (max(length - ENDS, 0), length)]
        ends = [tensor.read_floats(*span).tobytes() if is_float else tensor.read_bytes(*span) for span in spans]
        groups[length, b"".join(ends)].append(tensor)
    return groups


def _equal(first: StoredTensor, second: StoredTensor) -> bool:
    if first.dtype == second.dtype:
        return all(map(operator.eq, first.chunks(CHUNK), second.chunks(CHUNK)))
    if first.dtype in FLOAT_TYPES and second.dtype in FLOAT_TYPES:
        return all(map(np.array_equal, _values(first), _values(second)))
    return False


def _values(tensor: StoredTensor) -> Iterator[Floats]:
    return map(tensor.decode, tensor.chunks(CHUNK * tensor.item_size))
