"""Finding the parts of a model by what they are, and changing how one runs."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


def vision_tower(model: Any) -> Any:
    """The module that reads pixels. In a model without an encoder it is only an embedding of patches."""
    tower = model.get_encoder(modality="image")
    if tower not in (model, model.base_model):
        return tower
    named = (child for name, child in model.base_model.named_children() if re.search("vision|visual|image", name))
    return next(named, tower)


def expert_weights(module: nn.Module) -> list[nn.Parameter]:
    """A mixture of experts keeps each kind of matrix as one (experts, rows, columns) parameter, not in an nn.Linear."""
    if "Experts" not in type(module).__name__:
        return []
    return [weight for weight in module.parameters(recurse=False) if weight.ndim == 3]


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The repeated layers of the vision tower and the language model."""
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else blocks(child)


@contextmanager
def replaced(module: Any, method: str, function: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of one module for a block. accelerate may have replaced it already."""
    own = vars(module).get(method)
    setattr(module, method, function)
    try:
        yield
    finally:
        delattr(module, method)
        if own:
            setattr(module, method, own)
