"""What JPEG does to pixels, computed where the pixels are. Gradients pass straight through its rounding."""

import io
import math
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from sif.inputs.photos import encode

BLOCK = 8
TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


def jpeg(image: Tensor, quality: int) -> Tensor:
    """With colour at half resolution, as encoders have it by default."""
    to_ycbcr, to_rgb, basis = _transforms(image.device)
    luma_steps, chroma_steps = _steps(quality, image.device)
    height, width = image.shape[1:]
    padded = pad(image - 128, (0, -width % (2 * BLOCK), 0, -height % (2 * BLOCK)), "replicate")
    planes = torch.einsum("pc,chw->phw", to_ycbcr, padded)
    luma = _quantised(planes[:1], luma_steps, basis)
    chroma = _quantised(avg_pool2d(planes[1:], 2), chroma_steps, basis)
    planes = torch.cat([luma, interpolate(chroma[None], scale_factor=2, mode="bilinear")[0]])
    return (torch.einsum("cp,phw->chw", to_rgb, planes)[:, :height, :width] + 128).clamp(0, 255)


def _quantised(planes: Tensor, steps: Tensor, basis: Tensor) -> Tensor:
    blocks = planes.detach().unflatten(2, (-1, BLOCK)).unflatten(1, (-1, BLOCK)).transpose(2, 3)  # (…, 8, 8)
    waves = basis @ blocks @ basis.T
    error = basis.T @ ((waves / steps).round() * steps - waves) @ basis
    return planes.add(error.transpose(2, 3).reshape_as(planes))


@cache
def _transforms(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    places = torch.arange(BLOCK)
    cosines = torch.cos(math.pi * places[:, None] * (places + 0.5) / BLOCK)
    colours = torch.tensor(TO_YCBCR)
    return colours.to(device), colours.inverse().to(device), (cosines / cosines.norm(dim=1, keepdim=True)).to(device)


@cache
def _steps(quality: int, device: torch.device) -> Tensor:
    tables = Image.open(io.BytesIO(encode(Image.new("RGB", (1, 1)), "JPEG", quality=quality))).quantization  # type: ignore[attr-defined]
    return torch.tensor([tables[0], tables[1]], dtype=torch.float32, device=device).view(2, BLOCK, BLOCK)
