"""Finding each of the source's matrices among another model's, by their values alone."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sif.progress import Progress, silent
from sif.weights.tensors import Floats, Matrix

PROBE_ROWS = 16
PROBE_COLUMNS = 256
PROBE_BATCH = 1024  # probes in memory at once
SAMPLE_RUNS = 4  # of rows, spread from a matrix's top to its bottom
RUN_ROWS = 32
SAMPLE_COLUMNS = 1024
MIN_CORRELATION = 0.3
MIN_SIGMAS = 7  # above the correlation of independent values
MAX_WEIGHT = 1e6  # no trained weight is larger, and squares of this cannot overflow


def split_fused(matrices: Sequence[Matrix]) -> Iterator[Matrix]:
    """Formats differ on whether queries, keys and values are one matrix or three. Here they are always three."""
    for matrix in matrices:
        yield from matrix.slices(3 if matrix.rows == 3 * matrix.columns else 1)


def find_counterparts(
    wanted: Sequence[Matrix], candidates: Sequence[Matrix], progress: Progress = silent
) -> list[Matrix | None]:
    """For each wanted matrix, the candidate of its width whose top left corner correlates best, if any does.

    Heights may differ, as they do when tokens are added to a vocabulary.
    """
    wanted_places = defaultdict(list)
    for place, matrix in enumerate(wanted):
        wanted_places[_probe_group(matrix)].append(place)
    groups = defaultdict(list)
    for candidate in candidates:
        groups[_probe_group(candidate)].append(candidate)

    counterparts: list[Matrix | None] = [None] * len(wanted)
    for done, (key, places) in enumerate(wanted_places.items()):
        progress("Matching weights", done, len(wanted_places))
        if key in groups:
            for place, found in zip(places, _best([wanted[place] for place in places], groups[key]), strict=True):
                counterparts[place] = found
    return counterparts


def is_constant(matrix: Matrix) -> bool:
    """Whether a matrix's corner has nothing to tell it from another's."""
    return not _probes([matrix]).any()


def _probe_group(matrix: Matrix) -> tuple[int, int]:
    return min(matrix.rows, PROBE_ROWS), matrix.columns


def _best(wanted: Sequence[Matrix], candidates: Sequence[Matrix]) -> list[Matrix | None]:
    probes = _probes(wanted)  # [wanted, values]
    best_scores = np.full(len(wanted), max(MIN_CORRELATION, MIN_SIGMAS / math.sqrt(probes.shape[1])))
    best: list[Matrix | None] = [None] * len(wanted)
    for start in range(0, len(candidates), PROBE_BATCH):
        batch = candidates[start : start + PROBE_BATCH]
        scores = probes @ _probes(batch).T  # [wanted, batch]
        for place in np.flatnonzero(scores.max(axis=1) > best_scores):
            best_scores[place] = scores[place].max()
            best[place] = batch[scores[place].argmax()]
    return best


def _probes(matrices: Sequence[Matrix]) -> Floats:
    corners = (_pattern_free(matrix, 0, min(matrix.rows, PROBE_ROWS), PROBE_COLUMNS) for matrix in matrices)
    return np.stack([_unit(corner).ravel() for corner in corners])


def samples(matrices: Sequence[Matrix]) -> list[Floats]:
    """The same rows and columns of each matrix. A small matrix is read whole."""
    runs = _runs(matrices, RUN_ROWS)
    return [np.concatenate([read_finite(matrix, *run, SAMPLE_COLUMNS) for run in runs]) for matrix in matrices]


def pattern_free_samples(
    matrices: Sequence[Matrix], run_rows: int = RUN_ROWS, columns: int = SAMPLE_COLUMNS
) -> list[Floats]:
    """As `samples`, less the patterns that independent matrices may start from."""
    runs = _runs(matrices, run_rows)
    return [np.concatenate([_pattern_free(matrix, *run, columns) for run in runs]) for matrix in matrices]


def _runs(matrices: Sequence[Matrix], run_rows: int) -> list[tuple[int, int]]:
    height = min(matrix.rows for matrix in matrices)
    if height <= SAMPLE_RUNS * run_rows:
        return [(0, height)]
    tops = [run * (height - run_rows) // (SAMPLE_RUNS - 1) for run in range(SAMPLE_RUNS)]
    return [(top, top + run_rows) for top in tops]


def read_finite(matrix: Matrix, start: int, stop: int, columns: int) -> Floats:
    """Some rows' first columns, with zeros for whatever is not a plausible weight."""
    with np.errstate(all="ignore"):
        values = matrix.read_rows(start, stop)[:, :columns]
        return np.where(np.abs(values) < MAX_WEIGHT, values, np.float32(0))  # NaN too


def _pattern_free(matrix: Matrix, start: int, stop: int, columns: int) -> Floats:
    """Rows less their own and their columns' means, and without the diagonal.

    So a constant, a repeated row and the identity are all zeros.
    """
    values = read_finite(matrix, start, stop, columns)
    column = np.arange(start, min(stop, values.shape[1]))
    row = column - start
    values[row, column] = values[row - 1, column] + (values[row, column - 2] - values[row - 1, column - 2])
    values = values - values[:1]  # exact for a constant, where subtracting a rounded mean is not
    values -= values.mean(axis=1, keepdims=True)
    values -= values.mean(axis=0, keepdims=True)
    return values


def cosine(first: Floats, second: Floats) -> float:
    """0 if either is all zeros."""
    return min(float(np.vdot(_unit(first), _unit(second))), 1.0)


def _unit(values: Floats) -> Floats:
    return values / np.float32(np.linalg.norm(values) or 1)
