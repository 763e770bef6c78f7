"""What a suspect's answers must show to be `derived`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from sif.detection.records import Identity, MarkedControl
from sif.detection.relevance import Relevance
from sif.detection.sequential import SequentialTest
from sif.detection.watermark import Score

FLOOR = 0.25  # the hit rate allowed to an innocent model, whatever the controls show
CONTROL_MARGIN = 2


def innocent_rate(controls: Iterable[MarkedControl]) -> float:
    """π₀."""
    highest = max((control.hits / len(control.marks) for control in controls if control.marks), default=0)
    return min(1.0, max(FLOOR, CONTROL_MARGIN * highest))


@dataclass(frozen=True)
class Terms:
    """The owner's side of the test: as the set stands, or as a seal fixed it."""

    alpha: float
    photos: Sequence[frozenset[int]]  # what the source says of each trigger's photo, as tokens
    source: Sequence[Score]  # of the triggers that count
    innocents: Sequence[MarkedControl]  # every one of their hits counts
    strangers: Sequence[Relevance]  # the answers of those that can vouch for unrelated models
    base: Identity | None
    base_answered: int  # how many of the first triggers

    @cached_property
    def pi0(self) -> float:
        """The hit rate that is allowed to an innocent model."""
        return innocent_rate(self.innocents)

    @cached_property
    def control_hits(self) -> list[int]:
        """For each number of first triggers, from none, the most hits that any control has on them."""
        most = [0] * (len(self.source) + 1)
        for control in self.innocents:
            so_far = accumulate(mark.hit for mark in control.marks[: len(self.source)])
            for count, hits in enumerate(so_far, 1):
                most[count] = max(most[count], hits)
        return list(accumulate(most, max))

    def stands_out(self, test: SequentialTest) -> bool:
        """Whether the hits so far are significant, and over twice any control's on the same triggers."""
        return test.significant and test.hits > CONTROL_MARGIN * self.control_hits[len(test.curve)]

    @cached_property
    def _source_needs(self) -> int | None:
        """After how many answers the source's own hits first stand out, if they ever do."""
        test = SequentialTest(self.alpha, self.pi0)
        for count, score in enumerate(self.source, 1):
            test.add(score.hit)
            if self.stands_out(test):
                return count
        return None

    def source_passes(self, count: int) -> bool:
        """Whether the source's own hits stand out on the first `count` triggers."""
        return self._source_needs is not None and self._source_needs <= count

    def is_controlled(self, count: int) -> bool:
        """Whether a stranger has answered the first `count` triggers, at length and about their photos."""
        return any(
            count <= len(stranger.scores) and stranger.holds(count) and mostly_usable(stranger.scores[:count])
            for stranger in self.strangers
        )

    def base_has_answered(self, count: int) -> bool:
        """True also where there is no base."""
        return self.base is None or count <= self.base_answered


def mostly_usable(scores: Sequence[Score]) -> bool:
    """Whether over half of these answers are."""
    return 2 * sum(score.usable for score in scores) > len(scores)


class Trial:
    """One suspect's answers on some terms, one at a time, in trigger order. Once `derived`, it stays so."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.test = SequentialTest(terms.alpha, terms.pi0)
        self.scores: list[Score] = []
        self.relevance = Relevance(terms.photos, self.scores)
        self.derived = False

    def add(self, score: Score) -> None:
        """Take the next answer. One to a trigger that the terms do not cover is passed over."""
        terms = self.terms
        if len(self.scores) == len(terms.source):
            return
        self.scores.append(score)
        self.test.add(score.hit)
        count = len(self.scores)
        self.derived = self.derived or (
            terms.stands_out(self.test)
            and terms.source_passes(count)
            and terms.base_has_answered(count)
            and terms.is_controlled(count)
            and self.relevance.holds(count)
        )

    def extend(self, scores: Iterable[Score]) -> "Trial":
        """Take the next answers."""
        for score in scores:
            self.add(score)
        return self
