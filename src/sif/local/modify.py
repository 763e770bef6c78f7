"""Quantising, pruning and adding noise. Each applies to the vision tower and the language model alike."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig

from sif.changes import QUANTISING, Change
from sif.errors import InputError, SifError
from sif.files import whole_folder
from sif.local.checkpoint import is_quantised, load_checkpoint, read_config, skeleton, write_checkpoint
from sif.local.devices import is_offloaded
from sif.local.hub import ADAPTER_CONFIG, locate
from sif.local.modules import expert_weights
from sif.local.seeding import seeded

LAYER_NAMES = {"attention": r"attn|attention", "mlp": r"\bmlp\b|feed_forward|\bffn\b|\bexperts\b"}


def save_changed(name: str, change: Change, folder: Path, seed: int) -> None:
    """Save a quantised, pruned or noised copy of a model. The folder appears whole or not at all."""
    with whole_folder(folder) as unfinished, seeded(seed):
        if change.kind in QUANTISING:
            model, processor = _load_quantised(name, change.kind, unfinished)
        else:
            model, processor = load_to_change(name)
            _change_matrices(name, model, change)
        write_checkpoint(model, processor, unfinished)


def share_reached(name: str, change: Change) -> float:
    """The share of a model's weights that lie in the matrices that this change alters. No weights are read."""
    model = skeleton(read_config(name))
    if change.kind in QUANTISING:  # bitsandbytes passes over experts, embeddings and the output layer
        layers = set(model.modules()) - {model.get_output_embeddings()}
        matrices = [layer.weight for layer in layers if type(layer) is nn.Linear]
    else:
        matrices = list(_matrices(model, change.layers))
    return float(sum(matrix.numel() for matrix in matrices) / model.num_parameters())


def load_to_change(name: str, **options: Any) -> tuple[Any, Any]:
    """A model in its stored precision, with every weight at hand, and its processor."""
    if is_quantised(read_config(name)):
        raise InputError(f"{name} is quantised: start from the full-precision checkpoint, and quantise last.")
    files = locate(name)
    if files.has(ADAPTER_CONFIG) and files.adapter_base is None:  # transformers would save the adapter alone
        raise InputError(f"{name} holds both a model and an adapter: move the adapter's files to another folder.")
    model, processor = load_checkpoint(name, dtype="auto", **options)
    if is_offloaded(model):
        raise SifError(f"{name} does not fit on the GPUs, and cannot be changed there: set SIF_DEVICE=cpu.")
    return model, processor


def _load_quantised(name: str, kind: str, scratch: Path) -> tuple[Any, Any]:
    if kind == "8bit":
        config = BitsAndBytesConfig(load_in_8bit=True)
    else:
        config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16)
    if locate(name).adapter_base is None:
        return load_to_change(name, quantization_config=config)
    # transformers quantises as it reads, so an adapter is merged and saved first.
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as merged:
        write_checkpoint(*load_to_change(name), Path(merged))
        return load_to_change(merged, quantization_config=config)


def _change_matrices(name: str, model: Any, change: Change) -> None:
    matrices = list(_matrices(model, change.layers))
    if not matrices:
        raise InputError(f"{name} has no layers that are named like {change.layers} layers: choose another change.")
    for matrix in matrices:
        if change.kind == "prune":
            count = round(change.amount * matrix.numel())
            smallest = matrix.abs().flatten().topk(count, largest=False, sorted=False).indices
            matrix.put_(smallest, matrix.new_zeros(count))
        else:
            matrix.copy_(matrix.float() + change.amount * torch.randn(matrix.shape, device=matrix.device))


def _matrices(model: Any, layers: str) -> Iterator[Tensor]:
    """The matrices of the attention layers, the MLPs or both. Each expert's counts as one."""
    pattern = LAYER_NAMES.get(layers, "|".join(LAYER_NAMES.values()))
    for name, module in model.named_modules():
        if not re.search(pattern, name):
            continue
        if isinstance(module, nn.Linear):
            yield module.weight.data
        for experts in expert_weights(module):
            yield from experts.data
