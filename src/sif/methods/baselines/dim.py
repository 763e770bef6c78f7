"""DIM (Xie et al. 2019): each step may see the image rescaled and shifted, and steps carry momentum."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad


def diversified(image: Tensor, chance: float, margin: int) -> Tensor:
    """Enlarged, placed at random on a black canvas that is `margin` larger, and shrunk back."""
    if torch.rand(()) >= chance:
        return image
    height, width = image.shape[1:]
    taller, wider = torch.randint(margin + 1, (2,)).tolist()
    top, left = (int(torch.randint(margin - grown + 1, ())) for grown in (taller, wider))
    enlarged = interpolate(image[None], (height + taller, width + wider), mode="nearest")
    canvas = pad(enlarged, (left, margin - wider - left, top, margin - taller - top))
    return interpolate(canvas, (height, width), mode="bilinear")[0]


class SignMomentum:
    def __init__(self, size: float, momentum: float) -> None:
        self.size, self.momentum, self.total = size, momentum, torch.zeros(())

    def __call__(self, gradient: Tensor) -> Tensor:
        self.total = self.momentum * self.total + gradient / (gradient.abs().mean() + 1e-12)
        return self.size * self.total.sign()
