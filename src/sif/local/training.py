"""The one training loop, and LoRA around it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import get_constant_schedule, get_cosine_schedule_with_warmup

from sif.errors import SifError

Example = TypeVar("Example")


@contextmanager
def lora(model: Any, layers: Sequence[str], rank: int, dropout: float = 0) -> Iterator[None]:
    """In this block only adapters on the named layers have gradients. They are merged into the weights at its end."""
    config = LoraConfig(r=rank, lora_alpha=2 * rank, lora_dropout=dropout, target_modules=list(layers))
    adapted = get_peft_model(model, config)  # peft keeps the adapters in float32
    yield
    adapted.merge_and_unload().requires_grad_(False)


def train(
    model: Any,
    examples: Sequence[Example],
    loss: Callable[[list[Example]], Tensor],
    *,
    rate: float,
    epochs: int,
    batch: int = 1,
    accumulate: int = 1,
    warmup: int | None = None,
    weight_decay: float = 0,
    max_norm: float = math.inf,
    on_progress: Callable[[int, int], None] = lambda done, steps: None,
) -> None:
    """AdamW on the weights that have gradients. With `warmup` the rate then falls down a cosine; without, it stays."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, rate, weight_decay=weight_decay, fused=True)
    step_size = batch * accumulate
    steps = epochs * math.ceil(len(examples) / step_size)
    if warmup is None:
        schedule = get_constant_schedule(optimiser)
    else:
        schedule = get_cosine_schedule_with_warmup(optimiser, warmup, steps)

    model.train()
    groups = (group for _ in range(epochs) for group in torch.randperm(len(examples)).split(step_size))
    for done, group in enumerate(groups, 1):
        for rows in group.split(batch):
            mean = loss([examples[row] for row in rows.tolist()])
            (mean * len(rows) / len(group)).backward()
        if not torch.nn.utils.clip_grad_norm_(weights, max_norm).isfinite():
            raise SifError("Training diverged: lower the rate with --setting rate=….")
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        on_progress(done, steps)
    model.eval()
