"""How much of the source's change from its base a suspect carries.

With D = source − base and E = suspect − base, the share is ⟨D, E⟩ / ⟨D, D⟩: 1 for a copy and 0 for the base.
Quantising a suspect adds noise to it, and no bias. But similar data moves any fine-tune along the same few
directions, so the share is also taken along D's strongest singular directions and along its many weak ones.
Only a copy has 1 in both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sif.weights.matching import cosine, samples
from sif.weights.rounding import is_bf16, rounding_margin, to_bf16
from sif.weights.tensors import Floats, Matrix

SIGMAS = 3
HALF = 0.5  # of the change: a sibling is under it, and a copy over
TOLERANCE = 0.2  # around 1; a sibling's strong share is 1.6 times its weak one or more, so both cannot fit
SAME_PATH = 0.8  # a cosine between the two changes that separate training does not come near
MIN_CHANGE = 1e-6  # of a matrix's norm; less is float32's own rounding
MIN_ENERGY = 1e-3  # of the strongest direction's; less is outside a low-rank change
STRONG_ONE_IN = 32  # directions
WEAK_AFTER_ONE_IN = 4

Band = Literal["all", "strong", "weak"]


@dataclass(frozen=True)
class Products:
    """⟨D, D⟩ and ⟨D, E⟩ along each of some singular directions of one matrix's D."""

    own: NDArray[np.float64]
    carried: NDArray[np.float64]
    variance: float  # of the sum of `carried`, were the rest of E white noise


@dataclass(frozen=True)
class MatrixChange:
    """What a suspect has of the source's change to one matrix."""

    bands: dict[Band, Products]
    cosine: float  # of D and E, along the weak directions


@dataclass(frozen=True)
class Share:
    """A share of the source's change, and its standard error."""

    value: float
    error: float

    @property
    def is_present(self) -> bool:
        """Surely over half."""
        return self.value - SIGMAS * self.error > HALF

    @property
    def is_absent(self) -> bool:
        """Surely under half."""
        return self.value + SIGMAS * self.error < HALF

    @property
    def may_be_whole(self) -> bool:
        """Near 1, or too noisy to say that it is not."""
        return abs(self.value - 1) <= max(TOLERANCE, SIGMAS * self.error)


def measure_change(source: Matrix, base: Matrix, suspect: Matrix) -> MatrixChange | None:
    """None if the source left this matrix as it was."""
    source_values, base_values, suspect_values = samples([source, base, suspect])
    changed = np.abs(source_values - base_values) > rounding_margin(base_values)
    if not changed.any():
        return None
    if is_bf16(source_values).all():  # or an adapter would lack the rounding that its merged form has
        suspect_values = to_bf16(suspect_values)
    own = _across(source_values - base_values, base_values)
    theirs = _across(suspect_values - base_values, base_values)
    probe = _across((source_values - base_values) * changed, base_values)  # D without what anyone's rounding gives
    if np.linalg.norm(probe) <= MIN_CHANGE * np.linalg.norm(base_values):
        return None

    energies, directions = np.linalg.eigh(own @ own.T)
    rank = int((energies > MIN_ENERGY * energies[-1]).sum())
    strongest_first = np.ascontiguousarray(directions.T[::-1][:rank])  # [rank, rows]
    probe, own, theirs = (strongest_first @ change for change in (probe, own, theirs))
    spans: dict[Band, slice] = {
        "all": slice(None),
        "strong": slice(max(rank // STRONG_ONE_IN, 1)),
        "weak": slice(rank // WEAK_AFTER_ONE_IN, None),
    }
    if any(np.vdot(probe[span], own[span]) <= 0 for span in spans.values()):  # next to all of it is rounding
        return None
    bands = {band: _products(probe[span], own[span], theirs[span]) for band, span in spans.items()}
    return MatrixChange(bands, cosine(probe[spans["weak"]], theirs[spans["weak"]]))


def _row_products(first: Floats, second: Floats) -> NDArray[np.float64]:
    return np.asarray(np.einsum("ij,ij->i", first, second), np.float64)


def _across(change: Floats, base: Floats) -> Floats:
    """Each row of a change, less its part along the base's row: weight decay and quantising shrink anyone's rows."""
    lengths = np.maximum(_row_products(base, base), np.finfo(np.float32).tiny)
    return change - base * (_row_products(change, base) / lengths).astype(np.float32)[:, None]


def _products(probe: Floats, own: Floats, theirs: Floats) -> Products:
    energies = _row_products(probe, own)
    carried = _row_products(probe, theirs)
    rest = theirs - np.float32(carried.sum() / energies.sum()) * own
    return Products(energies, carried, float(_row_products(probe, probe) @ _row_products(rest, rest)) / rest.shape[1])


def pooled_share(changes: Sequence[MatrixChange], band: Band) -> Share:
    """The share over several matrices. None weighs more than the median one, so that no few decide."""
    products = [change.bands[band] for change in changes]
    energies = np.array([each.own.sum() for each in products])
    weights = np.minimum(1, np.median(energies) / energies)
    own = np.concatenate([weight * each.own for weight, each in zip(weights, products, strict=True)])
    carried = np.concatenate([weight * each.carried for weight, each in zip(weights, products, strict=True)])
    value = carried.sum() / own.sum()
    scatter = np.square(carried - value * own).sum()
    noise = np.square(weights) @ [each.variance for each in products]  # holds where there are too few to scatter
    return Share(float(value), float(np.sqrt(max(scatter, noise)) / own.sum()))


def is_carried(changes: Sequence[MatrixChange]) -> bool:
    """Whether a suspect has the source's change whole, or has gone more or less far along the very same path."""
    is_whole = pooled_share(changes, "strong").may_be_whole and pooled_share(changes, "weak").may_be_whole
    if is_whole and pooled_share(changes, "all").is_present:
        return True
    return bool(np.median([change.cosine for change in changes]) >= SAME_PATH)
