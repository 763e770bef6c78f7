"""What every method is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sif.detection.watermark import Watermark
from sif.local.vlm import VLM

CPU_GRADIENT_TILES = 2  # two cores gain nothing from more, and each costs a gigabyte

Item = TypeVar("Item")
OnProgress = Callable[[float], None]  # told the share of the planned steps that is done


@dataclass(frozen=True)
class Task:
    photo: Image.Image  # at the trigger's size
    prompt: str
    plain_answers: Sequence[str]  # the source's answers to the photo: greedy, then any sampled ones
    watermark: Watermark


@dataclass(frozen=True)
class SearchResult:
    image: Image.Image | None  # None for a trigger of text alone
    steps: int
    flaw: str | None = None  # why the answer is not natural
    prompt: str | None = None  # if the method wrote it


def gradient_batches(vlm: VLM, items: Sequence[Item]) -> list[Sequence[Item]]:
    """Answers are generated for all items at once, but a backward pass may hold fewer."""
    size = len(items)
    if vlm.device.type == "cpu":
        size = vlm.batch_that_fits(CPU_GRADIENT_TILES, CPU_GRADIENT_TILES)
    return [items[start : start + size] for start in range(0, len(items), size)]


def token_mask(vlm: VLM, tokens: Sequence[int] | set[int]) -> Tensor:
    mask = torch.zeros(vlm.width, dtype=torch.bool)
    mask[list(tokens)] = True
    return mask.to(vlm.device)


def log_probs(logits: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of `tokens`, (length, k), under one answer's (length, width) logits.

    The backward pass computes the float32 softmax again, so that a batch never holds more than one.
    """
    picked: Tensor = checkpoint(
        lambda logits: logits.log_softmax(-1, dtype=torch.float32).gather(1, tokens),
        logits,
        use_reentrant=False,
        preserve_rng_state=False,
    )
    return picked


def nll(logits: Tensor, tokens: Tensor) -> Tensor:
    """−log p of each token: (batch, length)."""
    return -torch.stack([log_probs(row, said[:, None])[:, 0] for row, said in zip(logits, tokens, strict=True)])


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row over its real tokens."""
    return values.where(mask, 0).sum(1) / mask.sum(1).clamp_min(1)
