"""What a backward pass keeps, and keeping less."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sif.local.modules import blocks


def activation_bytes(model: Any, forward: Callable[[], object]) -> int:
    """What `forward` would keep for its backward pass. Nothing is in fact kept, so the count always fits."""
    counted = WeakSet(weight.untyped_storage() for weight in model.parameters())
    total = 0

    def count(tensor: Tensor) -> None:
        nonlocal total
        storage = tensor.untyped_storage()
        if storage not in counted:
            counted.add(storage)
            total += storage.nbytes()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda _: torch.empty(0)):
        forward()
    return total


def use_gradient_checkpointing(model: Any) -> None:
    """Keep only each block's input, and compute the rest again in the backward pass.

    transformers does this only for a model in training. A hook inside a block must last until the backward pass ends.
    """
    for block in blocks(model):
        block.forward = _checkpointed(block, block.forward)


def _checkpointed(block: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, preserve_rng_state=block.training)

    return run
