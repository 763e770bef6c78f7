"""Quantising, pruning and adding noise. Each applies to the vision tower and the language model alike."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import BitsAndBytesConfig

from sif.changes import Change
from sif.errors import InputError
from sif.local.checkpoint import load_checkpoint, read_config

LAYER_NAMES = {"attention": r"attn|attention", "mlp": r"\bmlp\b|feed_forward|\bffn\b"}


def load_unquantised(name: str, **options: Any) -> tuple[Any, Any]:
    if getattr(read_config(name), "quantization_config", None):
        raise InputError(f"{name} is quantised: start from the full-precision checkpoint, and quantise last.")
    return load_checkpoint(name, **options)


def load_changed(name: str, change: Change) -> tuple[Any, Any]:
    if change.kind == "8bit":
        return load_unquantised(name, dtype="auto", quantization_config=BitsAndBytesConfig(load_in_8bit=True))
    if change.kind == "4bit":
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16)
        return load_unquantised(name, dtype="auto", quantization_config=nf4)
    model, processor = load_unquantised(name, dtype="auto")
    if not (weights := list(_matrices(model, change.layers))):
        raise InputError(f"{name} has no layers that are named like {change.layers} layers: choose another change.")
    for weight in weights:
        if change.kind == "prune":
            smallest = weight.abs().flatten().topk(round(change.amount * weight.numel()), largest=False, sorted=False)
            weight.view(-1)[smallest.indices] = 0
        else:
            weight.copy_(weight.float() + change.amount * torch.randn(weight.shape, device=weight.device))
    return model, processor


def _matrices(model: Any, layers: str) -> Iterator[Tensor]:
    pattern = LAYER_NAMES.get(layers, "|".join(LAYER_NAMES.values()))
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and re.search(pattern, name):
            yield module.weight.data
