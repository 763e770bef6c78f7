"""Version 1 of the decision rule. It decides nothing new: a run that it finished must audit as it did."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from sif.detection.reasons import all_alike
from sif.detection.records import Identity, Seal
from sif.detection.sequential import SequentialTest, has_weak_signal
from sif.detection.terms import innocent_rate
from sif.detection.verdict import Verdict
from sif.detection.watermark import USABLE_COUNTED, USABLE_TOKENS, Score, score_tokens
from sif.detection.watermark_detector import WatermarkDetector


def version_1_text(answer: str) -> str:
    """An answer less its `<think>` blocks."""
    parts = re.split("(</?think>)", answer)
    if parts[1:2] == ["</think>"]:
        parts[0] = ""
    tags = ["", *parts[1::2]]
    shown = (text for text, tag in zip(parts[::2], tags, strict=True) if tag != "<think>")
    return re.sub("\r\n?", "\n", "".join(shown)).strip()


class Version1Detector(WatermarkDetector):
    """It scores whole answers, ignores terse controls, and holds a suspect against π₀ alone."""

    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        texts = [version_1_text(answer) for answer in answers]
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        return [
            score_tokens(self.watermarks[first + offset], text, encoding.ids, encoding.offsets)
            for offset, (text, encoding) in enumerate(zip(texts, encodings, strict=True))
        ]

    def is_off_topic(self, control: int) -> bool:
        return False

    @cached_property
    def pi0(self) -> float:
        return innocent_rate(control for control in self.innocents() if control.mostly_usable)

    def decide(
        self, scores: Sequence[Score], alpha: float, suspect: Identity | None = None, seal: Seal | None = None
    ) -> Verdict:
        pairs = zip(self.control_scores, self.marked_controls, strict=True)
        controlled = max((len(answers) for answers, control in pairs if control.mostly_usable), default=0)
        test = self._test(scores, alpha)
        is_varied = len({score.text for score in scores[:controlled]}) > 1
        derived = is_varied and self._test(scores[:controlled], alpha).significant
        doubts = [] if derived else list(self._reasons(scores, test, controlled))
        return Verdict(
            verdict="derived" if derived else "inconclusive" if doubts else "no evidence",
            p_bound=test.p_bound,
            queries=len(scores),
            hits=test.hits,
            reasons=doubts,
            fmr=self.fmr(scores),
            alpha=alpha,
            pi0=self.pi0,
            rule=1,
            triggers=self.results(scores),
        )

    def _test(self, scores: Sequence[Score], alpha: float) -> SequentialTest:
        return SequentialTest(alpha, self.pi0).extend(score.hit for score in scores)

    def _reasons(self, scores: Sequence[Score], test: SequentialTest, controlled: int) -> Iterator[str]:
        if test.significant and len(scores) > controlled:
            yield (
                "Only a control is lacking: the hits would suffice, but no unrelated model has answered these "
                "triggers. Run `sif calibrate` with one, best one that shares the source's vision encoder, then "
                "verify again."
            )
        elif has_weak_signal(scores, self.rule.gamma):
            yield (
                "There is a weak signal: more green words than chance gives, but too few hits. Unrelated models can "
                "show one too, so it accuses no one. Ask more triggers, or make stronger ones."
            )
        usable = sum(score.usable for score in scores)
        if 2 * usable < len(scores):
            yield (
                f"Only {usable} of {len(scores)} answers are usable, with {USABLE_TOKENS} distinct tokens of which "
                f"{USABLE_COUNTED} count. Get the suspect to answer at length, in the language of the prompts."
            )
        if all_alike(scores, self._prompts(len(scores))):
            yield (
                "The answers are all alike, as if identical images were sent. "
                "Check that the suspect receives the images."
            )
        source = self._test(self.source_scores[: len(scores)], test.alpha)
        if not source.significant:
            yield (
                "So few triggers were asked, or they are so weak, that the source itself would not be derived: it hits "
                f"{source.hits} of these {len(scores)}, and an innocent model is allowed {self.pi0:.0%}. "
                "Ask more triggers, or grow the set with `sif make --count`."
            )
