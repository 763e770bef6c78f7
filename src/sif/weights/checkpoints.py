"""From a model's name to its tensors and matrices. Only headers are read here."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sif.errors import InputError
from sif.local.hub import ModelFiles, base_of, locate
from sif.responders.llama_cpp import GgufFiles, find_gguf, is_gguf
from sif.weights.adapters import AdapterConfig, adapted
from sif.weights.gguf_file import gguf_matrices, read_gguf, unpermuted
from sif.weights.matching import split_fused
from sif.weights.quantisation import dequantised
from sif.weights.safetensors_file import read_safetensors
from sif.weights.tensors import MAX_TENSORS, Matrix, StoredTensor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A model's weights, still on disk."""

    name: str
    tensors: Sequence[StoredTensor]
    matrices: Sequence[Matrix]
    reordered: Sequence[Matrix] = ()  # some of those matrices again, in another order of rows that they may have had
    adapter_base: str | None = None

    @property
    def candidates(self) -> list[Matrix]:
        """All that another model's matrices may be matched with."""
        return [*self.matrices, *self.reordered]


def open_checkpoint(name: str) -> Checkpoint:
    """The weights of a folder, a hub model, an adapter on its base, or a GGUF file with its projector."""
    if "://" in name:
        raise InputError("An address does not give a model's weights: name a hub id or a folder, or use `sif verify`.")
    try:
        if is_gguf(name):
            return _open_gguf(name, find_gguf(name))
        return _open_safetensors(locate(name, weights=True))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {error.filename} ({error.strerror}): restore the file.") from None


def _open_gguf(name: str, files: GgufFiles) -> Checkpoint:
    tensors: list[StoredTensor] = []
    metadata: dict[str, int] = {}
    for path in filter(None, [*files.shards, files.projector]):
        its_tensors, its_metadata = read_gguf(path)
        tensors += its_tensors
        metadata |= its_metadata
        _check_count(name, len(tensors))
    matrices = _bounded(name, (matrix for tensor in tensors for matrix in gguf_matrices(tensor)))
    if not files.projector:
        log.warning("%s has no projector file beside it. Its vision tower and connector are usually in one.", name)
    return Checkpoint(name, tensors, list(split_fused(matrices)), list(unpermuted(matrices, metadata)))


def _open_safetensors(files: ModelFiles) -> Checkpoint:
    whole = base_of(files, weights=True)
    tensors = _read_headers(whole.name, whole.weights or _loose_files(whole.folder))
    matrices = _bounded(whole.name, dequantised({tensor.name: tensor for tensor in tensors}, whole.name))
    if files.adapter_base or files.adapter_weights:
        added = _read_headers(files.name, [files.adapter_weights] if files.adapter_weights else [])
        matrices = adapted(matrices, added, AdapterConfig.of(files))
        tensors += added
    return Checkpoint(files.name, tensors, list(split_fused(matrices)), adapter_base=files.adapter_base)


def _loose_files(folder: Path) -> list[Path]:
    """Shards that no index lists."""
    return sorted(folder.glob("[!.]*.safetensors"))


def _read_headers(name: str, paths: Sequence[Path]) -> list[StoredTensor]:
    if not paths or any(path.suffix != ".safetensors" for path in paths):
        raise InputError(
            f"{name} has no weights in safetensors or GGUF, and pickles are never opened: convert it in a sandbox, "
            "as with transformers' from_pretrained() and save_pretrained(), and name the new folder."
        )
    tensors = []
    for path in paths:
        tensors += read_safetensors(path)
        _check_count(name, len(tensors))
    return tensors


def _bounded(name: str, matrices: Iterable[Matrix]) -> list[Matrix]:
    some = list(islice(matrices, MAX_TENSORS + 1))
    _check_count(name, len(some))
    return some


def _check_count(name: str, count: int) -> None:
    if count > MAX_TENSORS:
        raise InputError(f"{name} has more than {MAX_TENSORS:,} tensors, which no model does: check the name.")
