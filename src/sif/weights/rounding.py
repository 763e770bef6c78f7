"""Changes to a base that come from rounding it. They are the same for everyone, so they are no one's own."""

import numpy as np
from numpy.typing import NDArray

from sif.weights.matching import cosine, read_finite
from sif.weights.tensors import Floats, Matrix

BF16_STEP = 2.0**-7  # of a value, at most
F16_FLOOR = 1e-7  # float16 rounds its smallest values by less
ROWS = 16
MIN_CORRELATION = 0.1
MIN_SIGMAS = 5

# bitsandbytes' block, and its levels
BLOCK = 64
NF4 = np.array([
    -1, -0.6962, -0.5251, -0.3949, -0.2844, -0.1848, -0.0911, 0,
    0.0796, 0.1609, 0.2461, 0.3379, 0.4407, 0.5626, 0.7230, 1,
])  # fmt: skip
FP4 = np.array([-12, -8, -6, -4, -3, -2, -0.0625, 0, 0.0625, 2, 3, 4, 6, 8, 12]) / 12


def is_bf16(values: Floats) -> NDArray[np.bool_]:
    """Which values bfloat16, the upper half of a float32, holds exactly."""
    exact: NDArray[np.bool_] = values.view(np.uint32) & 0xFFFF == 0
    return exact


def to_bf16(values: Floats) -> Floats:
    """The nearest values that bfloat16 holds, with ties to even."""
    bits = values.view(np.uint32)
    rounded: Floats = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return rounded


def rounding_margin(base: Floats) -> Floats:
    """How far each of the base's values can move just by being saved in 16 bits."""
    return np.asarray(BF16_STEP * np.abs(base) * ~is_bf16(base) + F16_FLOOR, np.float32)


def is_rounded_base(source: Matrix, base: Matrix) -> bool:
    """Whether the source's change holds the error of a bitsandbytes copy of the base, as a QLoRA merge's does."""
    rows = min(source.rows, base.rows, ROWS)
    base_rows = read_finite(base, 0, rows, base.columns)
    change = (read_finite(source, 0, rows, base.columns) - base_rows).ravel()
    blocks = base_rows.ravel()[: base_rows.size // BLOCK * BLOCK].reshape(-1, BLOCK)
    errors = (_four_bit_error(blocks, NF4), _four_bit_error(blocks, FP4), _eight_bit_error(base_rows))
    line = max(MIN_CORRELATION, MIN_SIGMAS / np.sqrt(blocks.size))
    return any(cosine(error.ravel(), change[: error.size]) > line for error in errors)


def _largest(blocks: Floats) -> Floats:
    largest: Floats = np.maximum(np.abs(blocks).max(axis=1, keepdims=True), F16_FLOOR)
    return largest


def _four_bit_error(blocks: Floats, levels: NDArray[np.float64]) -> Floats:
    scales = _largest(blocks)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, blocks / scales)
    error: Floats = levels[nearest].astype(np.float32) * scales - blocks
    return error


def _eight_bit_error(rows: Floats) -> Floats:
    steps = _largest(rows) / 127
    return np.asarray(np.round(rows / steps) * steps - rows, np.float32)
