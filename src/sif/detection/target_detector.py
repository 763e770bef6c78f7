"""The detector for a baseline: answers match a target or do not, and nothing bounds a false accusation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sif.detection.records import Identity
from sif.detection.scoring import Scorer
from sif.detection.terms import innocent_rate
from sif.detection.verdict import TriggerResult, Verdict, trigger_id
from sif.detection.watermark import Score

NO_BOUND = (
    "Answers match a baseline's targets, but a baseline cannot bound the chance of a false accusation. "
    "For a verdict, make a set with the default recipe."
)


@dataclass(frozen=True)
class TargetDetector(Scorer):
    """A `Detector` that never says `derived`."""

    visible_text: Callable[[str], str]

    @property
    def pi0(self) -> float:
        return innocent_rate(self.marked_controls)

    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        scores = []
        for trigger, answer in zip(self.evidence.triggers[first : first + len(answers)], answers, strict=True):
            text = self.visible_text(answer)
            hit = bool(trigger.target and trigger.target.matches(text))
            scores.append(
                Score(text, green=0, distinct=0, hit=hit, z=0, usable=True, tokens=frozenset(), green_spans=[])
            )
        return scores

    def matches(self, scores: Sequence[Score]) -> list[bool]:
        return [score.hit for score in scores]

    def results(self, scores: Sequence[Score]) -> list[TriggerResult]:
        return [
            TriggerResult(id=trigger_id(index), answer=score.text, green=None, distinct=None, hit=score.hit, z=None)
            for index, score in enumerate(scores)
        ]

    def until_settled(self, scores: Iterable[Score], alpha: float) -> Iterator[Score]:
        return iter(scores)  # an FMR is over the whole set

    def decide(self, scores: Sequence[Score], alpha: float, suspect: Identity | None = None) -> Verdict:
        hits = sum(self.matches(scores))
        return Verdict(
            verdict="inconclusive" if hits else "no evidence",
            p_bound=None,
            queries=len(scores),
            hits=hits,
            reasons=[NO_BOUND] if hits else [],
            fmr=self.fmr(scores),
            alpha=alpha,
            pi0=self.pi0,
            triggers=self.results(scores),
        )

    def shortcomings(self, alpha: float) -> list[str]:
        return ["A baseline's set gives an FMR, and never `derived`."]
