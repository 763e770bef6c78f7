"""A trial on one photo: whether triggers can be made at all, and roughly how long they will take."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from PIL import Image

from sif.local.pixels import to_tensor
from sif.local.preflight import PROMPT, check_source
from sif.local.tiles import Tiles, few_tiles
from sif.local.vlm import VLM
from sif.making.screening import at_trigger_size
from sif.methods.base import SearchContext, nll
from sif.recipes import Recipe

TRAINED_TOKENS = 72
TIMED_TOKENS = 8
RIVAL_OVERHEAD = 1.6  # between a small language model on a shared tower, and a second whole pass
STEP_OVERHEAD = 1.3  # for disturbances, and for encoding the images that answers are sampled from


@dataclass(frozen=True)
class Trial:
    """In seconds."""

    step: float  # for one trigger
    token: float  # to decode one, for a whole batch


def try_source(recipe: Recipe, name: str, context: SearchContext, photos: Iterator[Image.Image]) -> Iterator[Trial]:
    """A job. The check comes first, so it also warms the device up."""
    vlm = context.vlm
    for photo in photos:
        image = at_trigger_size(vlm, photo)
        tiles = Tiles(vlm, vlm.encode([PROMPT], [image]), to_tensor(image, vlm.device))
        with few_tiles(vlm, [tiles], recipe.tiles_in_a_step):
            check_source(vlm, name, photo)
            step = _step_seconds(vlm, image)
        yield Trial(step * (RIVAL_OVERHEAD if context.rivals else 1), _token_seconds(vlm))


def rough_time(trial: Trial, recipe: Recipe, triggers: int, batch: int, processes: int) -> str:
    """In words, such as "25 minutes"."""
    each_process = math.ceil(triggers / processes)
    stepping = each_process * recipe.usual_steps * STEP_OVERHEAD * trial.step
    decoding = math.ceil(each_process / batch) * recipe.decoded_tokens * trial.token
    minutes = (stepping + decoding) / 60
    if minutes < 1.5:
        return "a minute"
    if minutes < 90:
        return f"{minutes:.0f} minutes"
    return f"{minutes / 60:.0f} hours"


def _step_seconds(vlm: VLM, image: Image.Image) -> float:
    pixels = to_tensor(image, vlm.device).requires_grad_()
    tokens, _ = vlm.pad([vlm.tokenize("a")[:1] * TRAINED_TOKENS])
    began = time.perf_counter()
    loss = nll(vlm.logits(vlm.encode([PROMPT], [pixels]), tokens), tokens).sum()
    (grad,) = torch.autograd.grad(loss, pixels)
    grad.sum().item()  # waits for the device
    return time.perf_counter() - began


def _token_seconds(vlm: VLM) -> float:
    inputs = vlm.encode([PROMPT])
    no_bias = torch.zeros((), device=vlm.device)
    began = time.perf_counter()
    vlm.generate(inputs, TIMED_TOKENS, bias=lambda _: no_bias, min_tokens=TIMED_TOKENS)
    return (time.perf_counter() - began) / TIMED_TOKENS
