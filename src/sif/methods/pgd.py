"""The one projected-gradient loop. Methods differ in the gradient and the update that they hand it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from sif.errors import SifError
from sif.local.pixels import to_image
from sif.local.vlm import VLM
from sif.methods.base import OnProgress

CHECK_EVERY = 16  # steps: looking for a gradient that is not finite makes the host wait for the device
CPU_GRADIENT_TILES = 2  # two cores gain nothing from more, and each costs a gigabyte
ROUNDING_ROOM = 0.998  # of the largest allowed change, so that the PSNR also holds in 8 bits
LOCAL_WINDOW = 9  # cells

Gradient = Callable[[list[Tensor]], Sequence[Tensor]]  # images to the gradient of the loss at each
Update = Callable[[Tensor], Tensor]  # a gradient to the change that is subtracted


class Perturbation:
    """A change to one photo that stays within its budget, held on a grid `coarseness` times coarser."""

    def __init__(self, photo: Tensor, update: Update, budget: int, coarseness: int = 1, min_psnr: float = 0) -> None:
        self.photo = photo
        self.update = update
        self.budget = budget
        self.coarseness = coarseness
        self.max_rms = ROUNDING_ROOM * 255 / 10 ** (min_psnr / 20)
        grid = [math.ceil(edge / coarseness) for edge in photo.shape[1:]]
        self.offset = photo.new_zeros(3, *grid).requires_grad_()
        self.steps = 0
        self._finite = photo.new_ones((), dtype=torch.bool)

    def image(self) -> Tensor:
        """The changed photo, with a gradient to the offset."""
        return (self.photo + self._enlarged()).clamp(0, 255)

    def picture(self) -> Image.Image:
        """The changed photo in 8 bits."""
        self._check_finite()
        return to_image(self.image())

    @torch.no_grad()
    def move(self, grad: Tensor) -> None:
        """Apply the update, and project back into the budget and the PSNR."""
        self._finite &= grad.isfinite().all()
        if self.steps % CHECK_EVERY == 0:
            self._check_finite()
        self.steps += 1
        self.offset.sub_(self.update(grad)).clamp_(-self.budget, self.budget)
        if self.coarseness == 1:
            self.offset.clamp_(-self.photo, 255 - self.photo)
        self.offset.mul_((self.max_rms / _rms(self._enlarged())).clamp_max(1))

    def _check_finite(self) -> None:
        if not self._finite:
            raise SifError("The model's gradient is not finite: check its weights, or use a device that has bfloat16.")

    def _enlarged(self) -> Tensor:
        return interpolate(self.offset[None], self.photo.shape[1:], mode="bilinear")[0]


class Perturbed(Protocol):
    """What a method keeps about one trigger."""

    @property
    def perturbation(self) -> Perturbation: ...


State = TypeVar("State", bound=Perturbed)


def optimise(
    vlm: VLM,
    states: Sequence[State],
    gradient: Callable[[Sequence[State], list[Tensor]], Sequence[Tensor]],
    steps: int,
    on_progress: OnProgress = lambda share: None,
) -> None:
    """Take `steps` steps for every state. `gradient` gets as many as a backward pass holds, and their images."""
    size = vlm.batch_that_fits(len(states), CPU_GRADIENT_TILES)
    for step in range(steps):
        for start in range(0, len(states), size):
            batch = states[start : start + size]
            descend([state.perturbation for state in batch], partial(gradient, batch))
        on_progress((step + 1) / steps)


def descend(perturbations: Sequence[Perturbation], gradient: Gradient) -> None:
    """One step for each perturbation."""
    images = [perturbation.image() for perturbation in perturbations]
    image_grads = gradient([image.detach().requires_grad_() for image in images])
    offsets = [perturbation.offset for perturbation in perturbations]
    for perturbation, grad in zip(perturbations, torch.autograd.grad(images, offsets, image_grads), strict=True):
        perturbation.move(grad)


@dataclass(frozen=True)
class SignStep:
    """Every pixel moves by `size`."""

    size: float

    def __call__(self, grad: Tensor) -> Tensor:
        return self.size * grad.sign()


class MomentumStep:
    """Momentum on the gradient at unit size, at rates that fall down a cosine.

    A vision transformer's gradient sits on a few patches, which soon reach the budget. `equalise` scales it to unit
    size in every neighbourhood, so that the rest of the image works too.
    """

    MOMENTUM = 0.8
    LAST_RATE = 0.15  # as a share of the first

    def __init__(self, rate: float, steps: int, equalise: bool = False) -> None:
        self.equalise = equalise
        self.mean = torch.zeros(())
        self.count = 0
        self.schedule(rate, steps)

    def schedule(self, rate: float, steps: int) -> None:
        """Take the next `steps` steps at sizes that fall from `rate`."""
        falls = ((1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))
        self.rates = (rate * (self.LAST_RATE + (1 - self.LAST_RATE) * fall) for fall in falls)
        self.rate = rate  # of the last step

    def __call__(self, grad: Tensor) -> Tensor:
        unit = grad / _rms(grad).clamp_min(1e-30)
        if self.equalise:
            unit = unit / _local_rms(unit).clamp_min(1e-3)
        self.count += 1
        self.mean = self.MOMENTUM * self.mean + (1 - self.MOMENTUM) * unit
        self.rate = next(self.rates)
        return self.rate * self.mean / (1 - self.MOMENTUM**self.count)


def coarsened(grad: Tensor, coarseness: int) -> Tensor:
    """What a grid that is `coarseness` times coarser keeps of a (3, height, width) gradient."""
    grid = [math.ceil(edge / coarseness) for edge in grad.shape[1:]]
    cells = interpolate(grad[None], grid, mode="bilinear", antialias=True)
    return interpolate(cells, grad.shape[1:], mode="bilinear")[0]


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def _local_rms(values: Tensor) -> Tensor:
    """Of (3, height, width), around each cell: (1, height, width). Two box filters make a smooth window."""
    power = values.square().mean(0, keepdim=True)
    for _ in range(2):
        power = avg_pool2d(power, LOCAL_WINDOW, 1, LOCAL_WINDOW // 2, count_include_pad=False)
    return power.sqrt()
