"""What every method is given, what it hands back, and the tensor helpers that they share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sif.detection.targets import Target
from sif.detection.watermark import Watermark
from sif.local.vlm import VLM

Goal = TypeVar("Goal", bound=Watermark | Target, covariant=True)
OnProgress = Callable[[float], None]


@dataclass(frozen=True)
class TriggerSpec(Generic[Goal]):
    """All that is needed to make one trigger. It holds that trigger's key, and no other."""

    photo: Image.Image | None  # None for a trigger of text alone
    prompt: str
    goal: Goal
    plain_answers: Sequence[str] = ("",)  # the source's answers to the photo: greedy, then any sampled ones
    index: int = 0
    photo_name: str = ""
    digest: str = ""  # of the photo's file, or of what stands for it

    @property
    def image(self) -> Image.Image:
        """The photo, for a method that needs one."""
        assert self.photo is not None
        return self.photo


@dataclass(frozen=True)
class SearchResult:
    """A finished trigger."""

    image: Image.Image | None  # None for a trigger of text alone
    steps: int
    answer: str = ""  # the source's greedy answer to it
    flaw: str | None = None  # why that answer is not natural
    prompt: str | None = None  # if the method wrote it


@dataclass(frozen=True)
class SearchContext:
    """The models that a process holds, and how it is to work."""

    vlm: VLM  # the source
    rivals: Sequence[VLM] = ()  # the models that a trigger should not steer
    batch: int = 1  # items worked on at once
    on_progress: OnProgress = lambda done: None  # told how many items are done, with shares of those under way


def token_mask(vlm: VLM, tokens: Collection[int]) -> Tensor:
    """(vocab_size,), true at these tokens."""
    mask = torch.zeros(vlm.vocab_size, dtype=torch.bool)
    mask[list(tokens)] = True
    return mask.to(vlm.device)


def log_probs(logits: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of `tokens`, (length, k), under one answer's (length, vocab_size) logits.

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
    rows = [log_probs(row, answer[:, None])[:, 0] for row, answer in zip(logits, tokens, strict=True)]
    return -torch.stack(rows)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row over its real tokens."""
    return values.where(mask, 0).sum(1) / mask.sum(1).clamp_min(1)
