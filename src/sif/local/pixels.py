"""Images as tensors of grey levels, (3, height, width) in 0–255, and the size that a model wants them at."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

FREE_SIDE = 448  # for models that take any size
MAX_ASPECT = 16


def to_tensor(image: Image.Image, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(np.array(image)).to(device).permute(2, 0, 1).float()


def to_bytes(pixels: Tensor) -> Tensor:
    return pixels.detach().round().clamp(0, 255).byte()


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(pixels).permute(1, 2, 0).cpu().numpy())


def resize(image: Tensor, height: int, width: int) -> Tensor:
    return interpolate(image[None], (height, width), mode="bicubic", antialias=True)[0].clamp(0, 255)


def trigger_size(photo: tuple[int, int], settings: dict[str, Any]) -> tuple[int, int]:
    """The photo's proportions at the scale that an image processor with these settings disturbs least."""
    size = {key: value for key, value in dict(settings.get("size") or {}).items() if value}
    aspect = min(max(photo) / min(photo), MAX_ASPECT)
    unit = 1
    if merge := settings.get("merge_size"):  # whole patches, and `size` bounds the area
        unit = settings["patch_size"] * merge
        least = settings.get("min_pixels") or size.get("shortest_edge", 0)
        most = settings.get("max_pixels") or size.get("longest_edge", math.inf)
        side = math.sqrt(min(max(FREE_SIDE**2, least), most))
        long = side * math.sqrt(aspect)
    elif "shortest_edge" in size:
        side = size["shortest_edge"]
        long = side * aspect
    else:
        tile = (settings.get("max_image_size") or {}).get("longest_edge", math.inf)
        long = side = min(max(size.values(), default=FREE_SIDE), tile)
    long = min(max(long, side * aspect / 4), 4 * side)  # a strip keeps enough pixels, and no more than it needs
    long, short = (max(1, round(edge) // unit) * unit for edge in (long, long / aspect))
    return (long, short) if photo[0] >= photo[1] else (short, long)
