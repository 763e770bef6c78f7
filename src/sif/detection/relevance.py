"""Whether answers are about their photos. It uses no key.

Refusals, one caption for all, another language and a sheet that is a row off fit another photo as well as their own.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sif.detection.watermark import Score

BLOCK = 64  # triggers that are compared with each other, so that the cost is linear in the size of a set
LEAST_SHARE = 0.7
MOST_SHARE = 0.95
CHANCE_MARGIN = 0.8  # over √answers: about 2.5 standard errors of the mean share of unrelated texts


def required_share(answers: int) -> float:
    """The mean share that so many answers must reach. Texts that have nothing to do with the photos get 0.5."""
    return min(MOST_SHARE, max(LEAST_SHARE, 0.5 + CHANCE_MARGIN / math.sqrt(answers)))


def shares_beaten(photos: Sequence[frozenset[int]], answers: Sequence[frozenset[int] | None]) -> list[float]:
    """For each answer that is there, the share of the other photos that it fits less well than its own.

    Photos and answers are sets of tokens. The fit is their cosine, with each token weighted by its rarity among
    the photos. Weights are whole numbers, so that every machine finds the same ties; a tie counts half.
    """
    import numpy as np  # slow to import, and most commands never need it

    frequency = Counter(token for photo in photos for token in photo)
    column = {token: place for place, token in enumerate(frequency)}
    weights = np.array([round(100 * math.log(len(photos) / count) ** 2) for count in frequency.values()], float)

    def indicators(rows: Sequence[frozenset[int] | None]) -> "np.ndarray":
        matrix = np.zeros((len(rows), len(column)))
        for row, tokens in enumerate(rows):
            matrix[row, [column[token] for token in tokens or () if token in column]] = 1
        return matrix

    weighted_photos = indicators(photos) * weights
    norms = np.sqrt(weighted_photos.sum(1)).clip(min=1)
    fits = indicators(answers) @ weighted_photos.T / norms  # (answer, photo)
    own = fits.diagonal()[:, None]
    beaten = (fits < own).sum(1) + ((fits == own).sum(1) - 1) / 2
    shares = beaten / (len(photos) - 1)
    return [float(share) for share, answer in zip(shares, answers, strict=True) if answer is not None]


@dataclass(frozen=True)
class Relevance:
    """One responder's answers, held against what the source says of each photo. `scores` may grow."""

    photos: Sequence[frozenset[int]]
    scores: Sequence[Score]
    _blocks: dict[tuple[int, int], list[float]] = field(default_factory=dict)

    def shares(self, count: int) -> list[float]:
        """Those of the first `count` answers. Past the first block, only whole blocks are looked at."""
        size = min(count, BLOCK)
        if size < 2:
            return []
        return [share for end in range(size, count + 1, size) for share in self._block(end - size, end)]

    def holds(self, count: int) -> bool:
        """Whether the first `count` answers are about their photos."""
        shares = self.shares(count)
        return len(shares) > 1 and math.fsum(shares) / len(shares) >= required_share(len(shares))

    def _block(self, start: int, end: int) -> list[float]:
        if (start, end) not in self._blocks:
            answers = [score.tokens if score.telling else None for score in self.scores[start:end]]
            self._blocks[start, end] = shares_beaten(self.photos[start:end], answers)
        return self._blocks[start, end]
