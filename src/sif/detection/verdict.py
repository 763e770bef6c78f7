"""The decision rule: from scores in trigger order to a verdict with a bounded chance of a false accusation."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, Protocol

from pydantic import BaseModel

from sif.detection.watermark import USABLE_COUNTED, USABLE_TOKENS, Score
from sif.errors import InputError

ALPHA = 1e-4
FLOOR = 0.25  # the hit rate allowed to an innocent model, whatever the controls show
CONTROL_MARGIN = 2
BETS = (0.1, 0.25, 0.5, 0.75, 0.95)
WEAK_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
WEAK_LEVEL = 1000
ALIKE = 0.9  # share of their distinct tokens that two answers have in common

Outcome = Literal["derived", "inconclusive", "no evidence"]


class Marked(Protocol):
    @property
    def hit(self) -> bool: ...
    @property
    def usable(self) -> bool: ...


class TriggerResult(BaseModel):
    id: str
    answer: str  # the visible text; empty if there was none
    green: int | None  # these three are None for a baseline
    distinct: int | None
    hit: bool
    z: float | None


class Verdict(BaseModel):
    verdict: Outcome
    p_bound: float | None  # None for a baseline
    queries: int
    hits: int
    reasons: list[str]
    fmr: float | None
    alpha: float
    pi0: float
    triggers: list[TriggerResult]
    run: str | None = None  # the folder that holds the evidence


def trigger_id(index: int) -> str:
    return f"{index:04d}"


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}: give a chance between 0 and 1, such as {ALPHA}.")


def control_counts(marks: Sequence[Marked]) -> bool:
    return 2 * sum(mark.usable for mark in marks) > len(marks)


def innocent_rate(controls: Iterable[Sequence[Marked]]) -> float:
    """π₀."""
    rates = [sum(mark.hit for mark in marks) / len(marks) for marks in controls if control_counts(marks)]
    return min(1.0, max(FLOOR, CONTROL_MARGIN * max(rates, default=0)))


def log_evidence(hits: int, answers: int, pi0: float) -> float:
    """log E: the mean wealth of bettors who each stake a fixed share on a hit, at odds that are fair at π₀."""
    return _log_mean([hits * math.log(1 - bet + bet / pi0) + (answers - hits) * math.log1p(-bet) for bet in BETS])


def hits_needed(answers: int, pi0: float, alpha: float) -> int | None:
    return next((hits for hits in range(answers + 1) if log_evidence(hits, answers, pi0) >= -math.log(alpha)), None)


def _log_mean(logs: Sequence[float]) -> float:
    top = max(logs)
    return top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))


@dataclass
class SequentialTest:
    """The evidence so far, one answer at a time, in trigger order."""

    alpha: float
    pi0: float
    controlled: int  # how many of the first triggers a control has answered
    hits: int = 0
    curve: list[float] = field(default_factory=list)  # log E after each answer
    significant: bool = False  # E has reached 1/α
    derived: bool = False
    _texts: set[str] = field(default_factory=set)

    def add(self, score: Score) -> None:
        self.hits += score.hit
        self.curve.append(log_evidence(self.hits, len(self.curve) + 1, self.pi0))
        self._texts.add(score.text)
        self.significant |= self.curve[-1] >= -math.log(self.alpha)
        # One caption for every image is no answer to a trigger, whatever words it holds.
        self.derived |= self.significant and len(self.curve) <= self.controlled and len(self._texts) > 1

    def extend(self, scores: Iterable[Score]) -> "SequentialTest":
        for score in scores:
            self.add(score)
        return self

    @property
    def p_bound(self) -> float:
        return max(math.exp(-max([0, *self.curve])), sys.float_info.min)


def has_weak_signal(scores: Sequence[Score], gamma: float) -> bool:
    """Whether the answers, pooled, have ever been greener than chance can explain."""
    greens, totals = accumulate(score.green for score in scores), accumulate(score.distinct for score in scores)
    return any(
        _log_mean([g * math.log(1 - s + s / gamma) + (n - g) * math.log1p(-s) for s in WEAK_SHARES])
        >= math.log(WEAK_LEVEL)
        for g, n in zip(greens, totals, strict=True)
    )


def all_alike(scores: Sequence[Score], prompts: Sequence[str]) -> bool:
    """Whether the images made no difference: all answers are alike, or all that share a prompt are."""

    def alike(one: Score, other: Score) -> bool:
        return len(one.tokens & other.tokens) >= ALIKE * len(one.tokens | other.tokens)

    answered = [(prompt, score) for prompt, score in zip(prompts, scores, strict=True) if score.text]
    if len(answered) > 1 and all(alike(answered[0][1], score) for _, score in answered):
        return True
    by_prompt = pairwise(sorted(answered, key=lambda pair: pair[0]))
    pairs = [(one, other) for (prompt, one), (same, other) in by_prompt if prompt == same]
    return len(pairs) > 1 and all(alike(*pair) for pair in pairs)


def doubts(
    tally: SequentialTest, scores: Sequence[Score], prompts: Sequence[str], source: Sequence[Score], gamma: float
) -> list[str]:
    """Why answers that are not `derived` cannot be called `no evidence` either, each reason with its remedy."""
    reasons = []
    if tally.significant and len(scores) > tally.controlled:
        reasons.append(
            "Only a control is lacking: the hits would suffice, but no unrelated model has answered these triggers. "
            "Run `sif calibrate` with one, best one that shares the source's vision encoder, then verify again."
        )
    elif has_weak_signal(scores, gamma):
        reasons.append(
            "There is a weak signal: more green words than chance gives, but too few hits. Unrelated models can show "
            "one too, so it accuses no one. Ask more triggers, or make stronger ones."
        )
    if 2 * (usable := sum(score.usable for score in scores)) < len(scores):
        reasons.append(
            f"Only {usable} of {len(scores)} answers are usable, with {USABLE_TOKENS} distinct tokens of which "
            f"{USABLE_COUNTED} count. Get the suspect to answer at length, in the language of the prompts."
        )
    if all_alike(scores, prompts):
        reasons.append(
            "The answers are all alike, as if identical images were sent. Check that the suspect receives the images."
        )
    if not SequentialTest(tally.alpha, tally.pi0, len(source)).extend(source).significant:
        reasons.append(
            f"So few triggers were asked, or they are so weak, that the source itself would not be derived: it hits "
            f"{sum(score.hit for score in source)} of these {len(source)}, and an innocent model is allowed "
            f"{tally.pi0:.0%}. Ask more triggers, or grow the set with `sif make --count`."
        )
    return reasons


def above_controls(scores: Sequence[Score], controls: Sequence[Sequence[Score]]) -> list[bool]:
    """The paper's match: a z above every control's for the same trigger. It covers what a control has answered."""
    thresholds = [
        max(row[at].z for row in controls if at < len(row)) for at in range(max(map(len, controls), default=0))
    ]
    return [bool(score.text) and score.z > threshold for score, threshold in zip(scores, thresholds, strict=False)]
