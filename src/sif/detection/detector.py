"""The evidence with its tokenizer: everything that turns answers into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenizers import Tokenizer

from sif.detection.records import Control, Evidence, Mark, Rule
from sif.detection.verdict import (
    SequentialTest,
    TriggerResult,
    Verdict,
    above_controls,
    control_counts,
    doubts,
    innocent_rate,
    trigger_id,
)
from sif.detection.watermark import Score, Watermark, score_answers
from sif.errors import InputError


@dataclass(frozen=True)
class Detector:
    evidence: Evidence
    tokenizer: Tokenizer

    @property
    def has_bound(self) -> bool:
        return isinstance(self.evidence.rule, Rule)

    @property
    def rule(self) -> Rule:
        if not isinstance(self.evidence.rule, Rule):
            raise InputError("A baseline gives no verdict to seal: use a set of the default recipe.")
        return self.evidence.rule

    @cached_property
    def watermarks(self) -> list[Watermark]:
        return [trigger.watermark(self.rule) for trigger in self.evidence.triggers]

    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        """Scores of answers to consecutive triggers. An unanswered trigger is an empty answer, and so a miss."""
        return score_answers(self.tokenizer, self.watermarks[first : first + len(answers)], answers)

    @cached_property
    def source_scores(self) -> list[Score]:
        return self.score([trigger.source_answer for trigger in self.evidence.triggers])

    @cached_property
    def control_scores(self) -> list[list[Score]]:
        return [self.score(control.answers) for control in self.evidence.controls]

    @cached_property
    def control_marks(self) -> list[list[Mark]]:
        return [
            [
                Mark(commitment=trigger.commit_to(answer), hit=score.hit, usable=score.usable)
                for trigger, answer, score in zip(self.evidence.triggers, control.answers, scores, strict=False)
            ]
            + control.unopened
            for control, scores in zip(self.evidence.controls, self.control_scores, strict=True)
        ]

    @cached_property
    def counting_controls(self) -> list[list[Score]]:
        pairs = zip(self.control_scores, self.control_marks, strict=True)
        return [scores for scores, marks in pairs if control_counts(marks)]

    @cached_property
    def pi0(self) -> float:
        """Controls count as they were sealed too, so nothing that is added or removed later can lower it."""
        sealed = [control.marks for seal in self.evidence.seals for control in seal.controls]
        return innocent_rate([*self.control_marks, *sealed])

    def matches(self, scores: Sequence[Score]) -> list[bool]:
        return above_controls(scores, self.counting_controls)

    def fmr(self, scores: Sequence[Score]) -> float | None:
        """The paper's fingerprint matching rate."""
        matches = self.matches(scores)
        return sum(matches) / len(matches) if matches else None

    def results(self, scores: Sequence[Score]) -> list[TriggerResult]:
        return [
            TriggerResult(
                id=trigger_id(at),
                answer=score.text,
                green=score.green,
                distinct=score.distinct,
                hit=score.hit,
                z=score.z,
            )
            for at, score in enumerate(scores)
        ]

    def tally(self, alpha: float) -> SequentialTest:
        return SequentialTest(alpha, self.pi0, max(map(len, self.counting_controls), default=0))

    def decide(self, scores: Sequence[Score], alpha: float) -> Verdict:
        tally, asked = self.tally(alpha).extend(scores), len(scores)
        prompts = [trigger.prompt for trigger in self.evidence.triggers[:asked]]
        reasons = [] if tally.derived else doubts(tally, scores, prompts, self.source_scores[:asked], self.rule.gamma)
        return Verdict(
            verdict="derived" if tally.derived else "inconclusive" if reasons else "no evidence",
            p_bound=tally.p_bound,
            queries=asked,
            hits=tally.hits,
            reasons=reasons,
            fmr=self.fmr(scores),
            alpha=alpha,
            pi0=self.pi0,
            triggers=self.results(scores),
        )

    def opening_only(self, count: int) -> Evidence:
        """The evidence with the keys of the first `count` triggers, and nothing that tells of the rest."""
        controls = [
            Control(who=control.who, answers=control.answers[:count], unopened=marks[count:])
            for control, marks in zip(self.evidence.controls, self.control_marks, strict=True)
        ]
        return self.evidence.model_copy(update={"triggers": self.evidence.triggers[:count], "controls": controls})
