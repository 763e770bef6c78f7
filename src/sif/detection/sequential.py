"""Tests by betting, which stay valid however early the asking stops."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sif.detection.watermark import Score

BETS = (0.1, 0.25, 0.5, 0.75, 0.95)
CONFIDENCE = 0.95  # of the upper bound on a hit rate
WEAK_BETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
WEAK_LEVEL = 1000
MOST_TRIGGERS = 100_000  # that an estimate looks ahead
# Asking stops once the usable answers number PATIENCE, and PATIENCE_PER_HIT more for each hit.
PATIENCE = 25
PATIENCE_PER_HIT = 12


def log_evidence(hits: float, answers: int, pi0: float, bets: Sequence[float] = BETS) -> float:
    """log E: the mean wealth of bettors who each stake a fixed share on a hit, at odds that are fair at π₀."""
    misses = answers - hits
    wealths = [hits * math.log(1 - bet + bet / pi0) + misses * math.log1p(-bet) for bet in bets]
    top = max(wealths)
    return top + math.log(sum(math.exp(wealth - top) for wealth in wealths) / len(bets))


@dataclass
class SequentialTest:
    """The evidence against "it hits at a rate of at most π₀", one answer at a time, in trigger order."""

    alpha: float
    pi0: float
    hits: int = 0
    curve: list[float] = field(default_factory=list)  # log E after each answer
    peak: float = 0

    def add(self, hit: bool) -> None:
        """Take the next answer."""
        self.hits += hit
        self.curve.append(log_evidence(self.hits, len(self.curve) + 1, self.pi0))
        self.peak = max(self.peak, self.curve[-1])

    def extend(self, hits: Iterable[bool]) -> "SequentialTest":
        """Take the next answers."""
        for hit in hits:
            self.add(hit)
        return self

    @property
    def significant(self) -> bool:
        """Whether E has ever reached 1/α. By Ville's inequality, the chance of that under π₀ is at most α."""
        return self.peak >= -math.log(self.alpha)

    @property
    def p_bound(self) -> float:
        """The least α at which the test is significant."""
        return max(math.exp(-self.peak), sys.float_info.min)


def hits_needed(answers: int, pi0: float, alpha: float) -> int | None:
    """The fewest hits in so many answers at which E is 1/α, if any are enough."""
    needed = bisect_left(range(answers + 1), -math.log(alpha), key=lambda hits: log_evidence(hits, answers, pi0))
    return needed if needed <= answers else None


def triggers_needed(rate: float, pi0: float, alpha: float) -> int | None:
    """How many answers that hit at just this rate bring E to 1/α, if a set could be so large."""

    def suffice(answers: int) -> bool:
        return log_evidence(rate * answers, answers, pi0) >= -math.log(alpha)

    needed = bisect_left(range(MOST_TRIGGERS + 1), True, key=suffice)  # log E is convex here, so it crosses once
    return needed if needed <= MOST_TRIGGERS else None


def hit_rate_below(hits: int, answers: int) -> float:
    """An upper bound on the hit rate, in hundredths: the least rate that the same bets, placed on misses, rule out."""

    def is_ruled_out(percent: int) -> bool:
        return log_evidence(answers - hits, answers, 1 - percent / 100) >= -math.log(1 - CONFIDENCE)

    return bisect_left(range(100), True, key=is_ruled_out) / 100


def is_futile(hits: int, usable: int) -> bool:
    """Whether so few answers hit that more asking would only spend triggers."""
    return usable >= PATIENCE + PATIENCE_PER_HIT * hits


def has_weak_signal(scores: Sequence[Score], gamma: float) -> bool:
    """Whether the answers, pooled, have ever been greener than chance can explain."""
    green = 0
    counted = 0
    for score in scores:
        green += score.green
        counted += score.distinct
        if log_evidence(green, counted, gamma, WEAK_BETS) >= math.log(WEAK_LEVEL):
            return True
    return False
