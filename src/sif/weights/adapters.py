"""A PEFT LoRA adapter, added to its base's matrices as they are read."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from sif.errors import InputError
from sif.local.hub import ADAPTER_CONFIG, ModelFiles
from sif.weights.parts import part_of
from sif.weights.tensors import Floats, Matrix, StoredTensor, as_matrices, damaged

MAX_RANK = 1024
MAX_ADAPTER_TENSORS = 100_000
KEY = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)"
    r"(?:\.lora_(?P<role>A|B|embedding_A|embedding_B|magnitude_vector))?(?:\.base_layer)?(?:\.weight)?"
)


class AdapterConfig(BaseModel):
    """What `adapter_config.json` says of how the adapter is added."""

    peft_type: str
    lora_alpha: float = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False
    fan_in_fan_out: bool = False

    @classmethod
    def of(cls, adapter: ModelFiles) -> "AdapterConfig":
        """The settings of a LoRA adapter. Any other kind is refused."""
        try:
            config = cls.model_validate(adapter.read_json(ADAPTER_CONFIG))
        except ValidationError:
            raise damaged(adapter.folder / ADAPTER_CONFIG, "it does not hold an adapter's settings") from None
        if config.peft_type != "LORA" or config.fan_in_fan_out:
            raise _unreadable(adapter.folder, "it is not a plain LoRA")
        return config

    def scale(self, module: str, rank: int) -> float:
        """What B × A is multiplied by. Patterns are read as plain endings: they are a stranger's expressions."""
        patterns = self.alpha_pattern or {}
        endings = (".".join(words) for _, words in _endings(module))
        alpha = next((patterns[ending] for ending in endings if ending in patterns), self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _unreadable(folder: Path, why: str) -> InputError:
    return InputError(
        f"The adapter in {folder} cannot be compared ({why}): merge it with PEFT's merge_and_unload(), and save that."
    )


def adapted(base: Sequence[Matrix], tensors: Sequence[StoredTensor], config: AdapterConfig) -> list[Matrix]:
    """The base's matrices with the adapter added, and with those replaced that it saved whole."""
    if len(tensors) > MAX_ADAPTER_TENSORS:
        raise _unreadable(tensors[0].path.parent, f"it has more than {MAX_ADAPTER_TENSORS:,} tensors")
    modules: dict[str, dict[str | None, StoredTensor]] = defaultdict(dict)
    for tensor in tensors:
        if (key := KEY.fullmatch(tensor.name)) and (key["role"] or len(tensor.shape) > 1):
            modules[key["module"]][key["role"]] = tensor
    matrices = list(base)
    index = _index_by_ending(base)
    for module, roles in modules.items():
        place = _locate(module, index)
        if whole := roles.pop(None, None):
            saved = next(as_matrices(f"{module}.weight", whole.shape, whole.read_floats), None)
            if saved and place is None:  # such as an output layer that the base ties to its embedding
                place = len(matrices)
                matrices.append(saved)
            elif saved and place is not None:
                matrices[place] = saved
        if roles:
            if place is None:
                folder = tensors[0].path.parent
                raise _unreadable(folder, f"its base has no one matrix for {module[:80]}")
            matrices[place] = _with_lora(matrices[place], roles, module, config)
    return matrices


Ending = tuple[str | None, tuple[str, ...]]  # a part, and the last words of a module's name


def _endings(module: str) -> list[Ending]:
    """Longest first."""
    words = tuple(module.split("."))[-16:]
    part = part_of(module)
    return [(part, words[start:]) for start in range(len(words))]


def _index_by_ending(matrices: Sequence[Matrix]) -> dict[Ending, list[int]]:
    index = defaultdict(list)
    for place, matrix in enumerate(matrices):
        for ending in _endings(matrix.name.removesuffix(".weight")):
            index[ending].append(place)
    return index


def _locate(module: str, index: Mapping[Ending, list[int]]) -> int | None:
    """The one matrix whose name ends most like a module's. transformers changes names' beginnings as it loads."""
    places = next((index[ending] for ending in _endings(module) if ending in index), [])
    return places[0] if len(places) == 1 else None


def _with_lora(base: Matrix, roles: Mapping[str | None, StoredTensor], module: str, config: AdapterConfig) -> Matrix:
    """W + scale × B × A. DoRA then gives each row a learnt length."""
    is_embedding = "embedding_A" in roles  # whose factors give the transpose
    left = roles.get("embedding_A" if is_embedding else "B")
    right = roles.get("embedding_B" if is_embedding else "A")
    lengths = roles.get("magnitude_vector")
    rank = right.size // base.columns if right else 0
    if not (left and right and 0 < rank <= MAX_RANK) or (is_embedding and lengths):
        raise _unreadable(next(iter(roles.values())).path.parent, f"{module[:80]} has an unknown form")
    if (left.size, right.size) != (base.rows * rank, rank * base.columns):
        raise _unreadable(left.path.parent, f"{module[:80]} does not fit its base")
    scale = np.float32(config.scale(module, rank))

    def read_rows(start: int, stop: int) -> Floats:
        if is_embedding:
            tops = range(0, left.size, base.rows)
            left_rows = np.stack([left.read_floats(top + start, top + stop) for top in tops], axis=1)
            right_rows = right.read_floats(0, right.size).reshape(-1, rank).T
        else:
            left_rows = left.read_floats(start * rank, stop * rank).reshape(-1, rank)
            right_rows = right.read_floats(0, right.size).reshape(rank, -1)
        rows: Floats = base.read_rows(start, stop) + scale * left_rows @ right_rows
        if lengths:
            rows *= (lengths.read_floats(start, stop) / np.linalg.norm(rows, axis=1))[:, None]
        return rows

    return replace(base, read_rows=read_rows, quantised=False)
