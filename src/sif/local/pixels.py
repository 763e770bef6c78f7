"""Images as tensors of grey levels, (3, height, width) in 0–255, and the size that a model wants them at."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

FREE_SIDE = 448  # for models that take any size
MAX_ASPECT = 16  # a longer photo is cropped
MAX_STRIP = 4  # a trigger's long edge, in the processor's own edges

Size = tuple[int, int]  # width and height, as Pillow has them
Settings = dict[str, Any]


def to_tensor(image: Image.Image, device: torch.device | None = None) -> Tensor:
    """An RGB image as float grey levels."""
    return torch.from_numpy(np.array(image)).to(device).permute(2, 0, 1).float()


def to_bytes(pixels: Tensor) -> Tensor:
    """Grey levels rounded to 8 bits, as a saved image holds them."""
    return pixels.detach().round().clamp(0, 255).byte()


def to_image(pixels: Tensor) -> Image.Image:
    """The picture of these grey levels."""
    return Image.fromarray(to_bytes(pixels).permute(1, 2, 0).cpu().numpy())


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """A bicubic resize that passes gradients."""
    return interpolate(image[None], (height, width), mode="bicubic", antialias=True)[0].clamp(0, 255)


def trigger_size(photo: Size, settings: Settings) -> Size:
    """The cheapest size that an image processor with these settings takes unchanged.

    It has the photo's proportions, unless the processor would crop, stretch or tile those.
    """
    if fixed := _fixed_size(settings):
        return fixed
    aspect = min(max(photo) / min(photo), MAX_ASPECT)
    long, short = _free_size(aspect, settings)
    return (long, short) if photo[0] >= photo[1] else (short, long)


def _fixed_size(settings: Settings) -> Size | None:
    """The one size that the vision tower takes. Servers agree on it, and differ in how they make others fit."""
    if settings.get("image_grid_pinpoints"):  # any proportions are padded into a grid of tiles
        return None
    size = _sizes(settings, "size")
    if settings.get("do_center_crop") and (crop := _sizes(settings, "crop_size")):
        edge = size.get("shortest_edge")  # a resize to more than the crop cannot be avoided
        size = {"width": edge, "height": edge} if edge else size or crop
    return (size["width"], size["height"]) if "width" in size else None


def _free_size(aspect: float, settings: Settings) -> Size:
    """The long and the short edge, for a processor that keeps an image's proportions."""
    size = _sizes(settings, "size")
    if tokens := settings.get("max_soft_tokens"):
        return _filling(tokens, aspect, settings["patch_size"] * settings["pooling_kernel_size"])
    if merge := settings.get("merge_size"):  # whole patches, and `size` bounds the area
        least = settings.get("min_pixels") or size.get("shortest_edge", 0)
        most = settings.get("max_pixels") or size.get("longest_edge", math.inf)
        return _of_area(aspect, settings["patch_size"] * merge, least, most)
    if patch := settings.get("patch_size"):  # whole patches, and `size` only bounds the long edge
        edge = patch["width"] if isinstance(patch, dict) else patch
        unit = edge * settings.get("spatial_merge_size", 1)
        long = min(FREE_SIDE * math.sqrt(aspect), size.get("longest_edge", math.inf))
        return _in_units(long, aspect, unit)
    if "shortest_edge" in size:
        return _in_units(size["shortest_edge"] * min(aspect, MAX_STRIP), aspect)
    tile = _sizes(settings, "max_image_size").get("longest_edge", math.inf)
    side = min(max(size.values(), default=FREE_SIDE), tile)
    return _in_units(side * max(1, aspect / MAX_STRIP), aspect)  # a strip keeps enough pixels across


def _of_area(aspect: float, unit: int, least: float, most: float) -> Size:
    area = min(max(FREE_SIDE**2, least), most)
    long, short = _in_units(math.sqrt(area * aspect), aspect, unit)
    while long * short < least and (long + unit) * short <= most:
        long += unit
    return long, short


def _filling(tokens: int, aspect: float, unit: int) -> Size:
    """For a processor that scales each image to the most whole `unit` squares within a budget: a size that it keeps."""
    long = math.floor(math.sqrt(tokens * aspect))
    short = math.floor(math.sqrt(tokens / aspect))
    while True:
        scale = math.sqrt(tokens / (long * short))
        scaled = math.floor(long * scale), math.floor(short * scale)
        if scaled == (long, short):
            return long * unit, short * unit
        long, short = scaled


def _in_units(long: float, aspect: float, unit: int = 1) -> Size:
    return max(1, round(long) // unit) * unit, max(1, round(long / aspect) // unit) * unit


def _sizes(settings: Settings, name: str) -> dict[str, int]:
    return {key: value for key, value in dict(settings.get(name) or {}).items() if value}
