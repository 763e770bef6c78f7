"""Checks that take a minute, so that hours of work do not end in an error."""

from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy

from sif.detection.records import Identity
from sif.errors import InputError, SifError, first_line
from sif.inputs.photos import resized
from sif.local.batches import in_batches, release_memory
from sif.local.devices import is_offloaded
from sif.local.pixels import to_tensor
from sif.local.vlm import VLM

PROMPT = "Describe this image in detail."
PROBE_TOKENS = 8
STEP_SIZES = (1, 4, 16)  # in grey levels; half precision can round the effect of a small one away


def check_can_answer(name: str, overrides: Mapping[str, Any] | None = None) -> Identity:
    """Load a base or a control, have it say one token about an image, and free it again."""
    vlm = VLM.load(name, overrides)
    image = Image.new("RGB", vlm.trigger_size((1, 1)), "grey")
    _answer(vlm, name, image, 1)
    identity = vlm.identity(name)
    del vlm
    release_memory()
    return identity


def require_source(vlm: VLM, name: str) -> None:
    """Refuse a model that triggers cannot be made for, as far as that shows without running it."""
    if getattr(vlm.model, "is_quantized", False):
        raise InputError(f"{name} is quantised: make triggers from the full-precision checkpoint.")
    if is_offloaded(vlm.model):
        raise SifError(f"{name} does not fit on the GPUs, and making needs all its weights there: free or add a GPU.")
    if vlm.chat.opens_thinking:
        raise _must_think(name)


def check_source(vlm: VLM, name: str, photo: Image.Image, batch: int = 1) -> int:
    """Prove on one photo that the source answers, and that a step on the pixels changes its loss.

    Returns how many images, up to `batch`, one gradient step holds.
    """
    require_source(vlm, name)
    image = resized(photo, vlm.trigger_size(photo.size))
    answer = _answer(vlm, name, image, PROBE_TOKENS)
    if vlm.is_thinking(answer):
        raise _must_think(name)
    if not answer:
        raise InputError(f"{name} says nothing about a photo: check its chat template and its end tokens.")
    pixels = to_tensor(image, vlm.device)

    def check(images: list[Tensor]) -> list[Tensor]:
        _check_gradient(vlm, name, images[0], answer)
        return images

    next(in_batches([pixels], 1, check, vlm.save_memory))
    return 1 if batch == 1 else min(batch, vlm.gradient_batch())


def _answer(vlm: VLM, name: str, image: Image.Image, tokens: int) -> list[int]:
    try:
        (answer,) = in_batches([image], 1, lambda images: vlm.generate(vlm.encode([PROMPT], images), tokens))
    except (RuntimeError, ValueError, IndexError) as error:
        suspects = "--processor" if vlm.overrides else "that its processor's files are its own"
        raise InputError(f"{name} cannot answer about an image ({first_line(error)}): check {suspects}.") from error
    return answer


def _check_gradient(vlm: VLM, name: str, pixels: Tensor, answer: list[int]) -> None:
    tokens, _ = vlm.pad([answer])

    def nll(image: Tensor) -> Tensor:
        return cross_entropy(vlm.logits(vlm.encode([PROMPT], [image]), tokens)[0].float(), tokens[0])

    leaf = pixels.clone().requires_grad_()
    loss = nll(leaf)
    grad = torch.autograd.grad(loss, leaf, allow_unused=True)[0] if loss.requires_grad else None
    if not loss.isfinite() or (grad is not None and not grad.isfinite().all()):
        raise InputError(f"The gradient of {name} is not finite: check its weights, or set SIF_PRECISION=float32.")
    if grad is None or not grad.any():
        raise InputError(
            f"No gradient reaches the pixels of {name}, so sif cannot make triggers for it: "
            "check that its vision weights and its processor are the right ones."
        )
    with torch.no_grad():
        before = nll(pixels)
        if not any(nll((pixels + size * grad.sign()).clamp(0, 255)) > before for size in STEP_SIZES):
            raise InputError(
                f"A step on the pixels does not move the answer of {name} as its gradient says: "
                "check its weights, or set SIF_PRECISION=float32."
            )


def _must_think(name: str) -> InputError:
    return InputError(
        f"{name} always thinks before it answers, and a watermark would go into reasoning that servers hide: "
        "make triggers for a version whose chat template can turn thinking off."
    )
