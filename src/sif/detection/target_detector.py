"""The evidence of a baseline: answers match a target or do not, and nothing bounds a false accusation."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from sif.detection.detector import Detector
from sif.detection.records import Evidence, TargetRule
from sif.detection.verdict import SequentialTest, TriggerResult, Verdict, trigger_id
from sif.detection.watermark import Score, visible_text

NO_BOUND = (
    "Answers match a baseline's targets, but a baseline cannot bound the chance of a false accusation. "
    "For a verdict, make a set with the default recipe."
)


class TargetDetector(Detector):
    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        scores = []
        for trigger, text in zip(
            self.evidence.triggers[first : first + len(answers)], map(visible_text, answers), strict=True
        ):
            tokens = frozenset(self.tokenizer.encode(text, add_special_tokens=False).ids)
            scores.append(Score(text, 0, 0, bool(trigger.target and trigger.target.matches(text)), 0, True, tokens, []))
        return scores

    def matches(self, scores: Sequence[Score]) -> list[bool]:
        return [score.hit for score in scores]

    def tally(self, alpha: float) -> SequentialTest:
        return SequentialTest(alpha, self.pi0, controlled=0)  # so it is never `derived`

    def results(self, scores: Sequence[Score]) -> list[TriggerResult]:
        return [
            TriggerResult(id=trigger_id(at), answer=score.text, green=None, distinct=None, hit=score.hit, z=None)
            for at, score in enumerate(scores)
        ]

    def decide(self, scores: Sequence[Score], alpha: float) -> Verdict:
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


def detector_for(evidence: Evidence, tokenizer: Tokenizer) -> Detector:
    return (TargetDetector if isinstance(evidence.rule, TargetRule) else Detector)(evidence, tokenizer)
