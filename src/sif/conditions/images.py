"""What servers and thieves do to an image. A new condition is a function here and a row in `alterations.TABLE`."""

import math

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from sif.inputs.photos import with_long_edge


def resize(image: Image.Image, long_edge: float = 224) -> Image.Image:
    """To this long edge."""
    return image.resize(with_long_edge(image.size, long_edge), Image.Resampling.BICUBIC)


def bilinear(image: Image.Image, factor: float = 1.3) -> Image.Image:
    """Scaled with a resampler other than most models', which then scale it back with their own."""
    return _scaled(image, factor, Image.Resampling.BILINEAR)


def nearest(image: Image.Image, factor: float = 1.3) -> Image.Image:
    """Scaled by repeating or dropping pixels."""
    return _scaled(image, factor, Image.Resampling.NEAREST)


def crop(image: Image.Image, share: float = 0.01) -> Image.Image:
    """With this share cut off each edge."""
    left = math.floor(share * image.width)
    top = math.floor(share * image.height)
    return image.crop((left, top, image.width - left, image.height - top))


def shift(image: Image.Image, pixels: float = 3) -> Image.Image:
    """Moved right and down at the same size, and so off the model's grid of patches. The edges are repeated."""
    offset = math.ceil(pixels)
    padded = np.pad(np.asarray(image), [(offset, 0), (offset, 0), (0, 0)], mode="edge")
    return Image.fromarray(padded[: image.height, : image.width])


def pad(image: Image.Image) -> Image.Image:
    """In the middle of a black square."""
    side = max(image.size)
    return ImageOps.pad(image, (side, side), color="black")


def rotate(image: Image.Image, degrees: float = 1) -> Image.Image:
    """Turned anticlockwise at the same size, with black corners."""
    return image.rotate(degrees, Image.Resampling.BICUBIC)


def blur(image: Image.Image, radius: float = 1) -> Image.Image:
    """Under a Gaussian blur."""
    return image.filter(ImageFilter.GaussianBlur(radius))


def uniform(image: Image.Image, size: float = 0.02) -> Image.Image:
    """With uniform noise of at most this share of the full range."""
    pixels = np.asarray(image)
    return _clipped(pixels + 255 * _rng(pixels).uniform(-size, size, pixels.shape))


def gaussian(image: Image.Image, size: float = 0.02) -> Image.Image:
    """With Gaussian noise whose standard deviation is this share of the full range."""
    pixels = np.asarray(image)
    return _clipped(pixels + 255 * _rng(pixels).normal(0, size, pixels.shape))


def _scaled(image: Image.Image, factor: float, resampler: Image.Resampling) -> Image.Image:
    return image.resize(with_long_edge(image.size, factor * max(image.size)), resampler)


def _rng(pixels: np.ndarray) -> np.random.Generator:
    """The same image always gets the same noise."""
    return np.random.default_rng(int(pixels.sum()))


def _clipped(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
