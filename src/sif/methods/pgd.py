"""The one projected-gradient step. Methods differ in the gradient and the update that they hand it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from sif.errors import SifError
from sif.local.pixels import to_image

CHECK_EVERY = 16  # steps: looking for a gradient that is not finite makes the host wait for the device

Gradient = Callable[[list[Tensor]], Sequence[Tensor]]  # images to the gradient of the loss at each
Update = Callable[[Tensor], Tensor]  # a gradient to the change that is subtracted


class Perturbation:
    """A change to one photo that stays within its budget, held on a grid `coarseness` times coarser."""

    def __init__(self, photo: Tensor, update: Update, budget: int, coarseness: int = 1, min_psnr: float = 0) -> None:
        self.photo, self.update, self.budget, self.coarseness = photo, update, budget, coarseness
        self.max_rms = 0.998 * 255 / 10 ** (min_psnr / 20)  # with room for rounding to 8 bits
        grid = [math.ceil(edge / coarseness) for edge in photo.shape[1:]]
        self.offset = photo.new_zeros(3, *grid).requires_grad_()
        self.steps, self.finite = 0, photo.new_ones((), dtype=torch.bool)

    def image(self) -> Tensor:
        return (self.photo + self._enlarged()).clamp(0, 255)

    def picture(self) -> Image.Image:
        self._check()
        return to_image(self.image())

    def _check(self) -> None:
        if not self.finite:
            raise SifError("The model's gradient is not finite: check its weights, or use a device that has bfloat16.")

    def _enlarged(self) -> Tensor:
        return interpolate(self.offset[None], self.photo.shape[1:], mode="bilinear")[0]

    @torch.no_grad()
    def move(self, gradient: Tensor) -> None:
        self.finite &= gradient.isfinite().all()
        if self.steps % CHECK_EVERY == 0:
            self._check()
        self.steps += 1
        self.offset.sub_(self.update(gradient)).clamp_(-self.budget, self.budget)
        if self.coarseness == 1:
            self.offset.clamp_(-self.photo, 255 - self.photo)
        self.offset.mul_((self.max_rms / self._enlarged().square().mean().sqrt()).clamp_max(1))


def descend(perturbations: Sequence[Perturbation], gradient: Gradient) -> None:
    """One step for each perturbation."""
    images = [perturbation.image() for perturbation in perturbations]
    grads = gradient([image.detach().requires_grad_() for image in images])
    grads = torch.autograd.grad(images, [perturbation.offset for perturbation in perturbations], grads)
    for perturbation, grad in zip(perturbations, grads, strict=True):
        perturbation.move(grad)


@dataclass(frozen=True)
class SignStep:
    size: float

    def __call__(self, gradient: Tensor) -> Tensor:
        return self.size * gradient.sign()


class MomentumStep:
    """Momentum on the gradient at unit size. Unlike sign steps or Adam, it spends a PSNR where it does most."""

    MOMENTUM, LAST_RATE = 0.8, 0.15

    def __init__(self, rate: float, steps: int) -> None:
        self.mean = torch.zeros(())
        self.count = 0
        self.schedule(rate, steps)

    def schedule(self, rate: float, steps: int) -> None:
        """Take the next `steps` steps at sizes that fall from `rate` down a cosine."""
        falls = ((1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))
        self.rates = (rate * (self.LAST_RATE + (1 - self.LAST_RATE) * fall) for fall in falls)

    def __call__(self, gradient: Tensor) -> Tensor:
        unit = gradient / gradient.square().mean().sqrt().clamp_min(1e-30)
        self.count += 1
        self.mean = self.MOMENTUM * self.mean + (1 - self.MOMENTUM) * unit
        return next(self.rates) * self.mean / (1 - self.MOMENTUM**self.count)
