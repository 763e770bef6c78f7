"""How alike each part of two models is."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sif.progress import Progress, silent
from sif.weights.matching import cosine, find_counterparts, is_constant, pattern_free_samples
from sif.weights.parts import PARTS, Part, part_of
from sif.weights.tensors import Matrix

MAX_MATRICES = 768  # of one part; only a mixture of experts has more
MIN_MATCHED = 0.1  # of a part's weights; fixed tables, such as sinusoids, are less
CONNECTOR_SIMILARITY = 0.9
NEGLIGIBLE = 0.01  # of a connector's weights
CONNECTOR_RUN_ROWS = 128
CONNECTOR_COLUMNS = 4096
PRINCIPAL_DIRECTIONS = 4


@dataclass(frozen=True)
class PartLikeness:
    """One part's matrices in the source, each with its counterpart in the other model or None."""

    pairs: Sequence[tuple[Matrix, Matrix | None]]

    @property
    def found(self) -> list[tuple[Matrix, Matrix]]:
        """The pairs that have a counterpart."""
        return [(ours, theirs) for ours, theirs in self.pairs if theirs]

    @property
    def matched(self) -> float:
        """The share of the part's weights that have a counterpart."""
        return sum(ours.size for ours, _ in self.found) / max(sum(ours.size for ours, _ in self.pairs), 1)

    @property
    def is_shared(self) -> bool:
        """Whether enough matches to show a common origin."""
        return self.matched >= MIN_MATCHED

    def similarity(self) -> float | None:
        """The mean correlation of the matching weights, if the part is shared."""
        if not self.is_shared:
            return None
        correlations = [cosine(*pattern_free_samples(pair)) for pair in self.found]
        return float(np.average(correlations, weights=[ours.size for ours, _ in self.found]))


Likeness = dict[Part, PartLikeness]


def matrices_by_part(matrices: Sequence[Matrix]) -> dict[Part, list[Matrix]]:
    """The source's matrices that can serve as evidence."""
    parts = {}
    for part in PARTS:
        members = [matrix for matrix in matrices if part_of(matrix.name) == part]
        if len(members) > MAX_MATRICES:
            members = random.Random(0).sample(members, MAX_MATRICES)
        parts[part] = [matrix for matrix in members if not is_constant(matrix)]
    return parts


def likeness(parts: dict[Part, list[Matrix]], others: Sequence[Matrix], progress: Progress = silent) -> Likeness:
    """Pair the source's parts with another model's matrices, whose names play no part."""
    counterparts = iter(find_counterparts([matrix for part in PARTS for matrix in parts[part]], others, progress))
    return {part: PartLikeness([(matrix, next(counterparts)) for matrix in parts[part]]) for part in PARTS}


def shares_connector(alike: Likeness) -> bool:
    """Whether the other model has the source's connector, feeding the source's language model.

    Every sizeable matrix must match, and so must some of the language model: some public encoders come with a
    connector of their own.
    """
    pairs = alike["connector"].pairs
    total = sum(ours.size for ours, _ in pairs)
    sizeable = [(ours, theirs) for ours, theirs in pairs if ours.size >= min(NEGLIGIBLE, 1 / len(pairs)) * total]
    if not sizeable or not alike["language"].found:
        return False
    return all(theirs and learnt_similarity(ours, theirs) >= CONNECTOR_SIMILARITY for ours, theirs in sizeable)


def learnt_similarity(ours: Matrix, theirs: Matrix) -> float:
    """The lesser of the correlations over all of a matrix, and along its strongest directions.

    Two connectors that were trained apart from one random seed keep that seed's values, which may outweigh what
    they learnt. But random values favour no direction, so the strongest ones are those that were learnt.
    """
    first, second = pattern_free_samples([ours, theirs], CONNECTOR_RUN_ROWS, CONNECTOR_COLUMNS)
    strongest = np.linalg.eigh(first @ first.T).eigenvectors[:, -PRINCIPAL_DIRECTIONS:].T  # [directions, rows]
    return min(cosine(first, second), cosine(strongest @ first, strongest @ second))
