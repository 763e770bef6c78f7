"""What turns answers into a verdict, for a watermark and for a baseline alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from tokenizers import Tokenizer

from sif.detection.records import Evidence, Identity, MarkedControl, Rule
from sif.detection.target_detector import TargetDetector
from sif.detection.text import visible_text
from sif.detection.verdict import RULE_VERSION, TriggerResult, Verdict
from sif.detection.version_1 import Version1Detector, version_1_text
from sif.detection.watermark import Score
from sif.detection.watermark_detector import WatermarkDetector
from sif.errors import InputError


class Detector(Protocol):
    """The owner's evidence with its tokenizer. Every method is a pure function of those and its arguments."""

    @property
    def evidence(self) -> Evidence: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def pi0(self) -> float:
        """The hit rate that is allowed to an innocent model."""

    @property
    def source_scores(self) -> list[Score]:
        """Of the source's stored answers."""

    @property
    def marked_controls(self) -> list[MarkedControl]:
        """The evidence's controls, in order, with what each answer came to."""

    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        """Scores of answers to consecutive triggers. An unanswered trigger is an empty answer, and so a miss."""

    def matches(self, scores: Sequence[Score]) -> list[bool]:
        """Which answers the paper's FMR counts."""

    def results(self, scores: Sequence[Score]) -> list[TriggerResult]:
        """The scores as a verdict lists them."""

    def until_settled(self, scores: Iterable[Score], alpha: float) -> Iterator[Score]:
        """The scores up to the one after which asking should stop."""

    def decide(self, scores: Sequence[Score], alpha: float, suspect: Identity | None = None) -> Verdict:
        """The verdict on answers to the first triggers."""

    def shortcomings(self, alpha: float) -> list[str]:
        """What the set still needs before its own source would be `derived`, each with its remedy."""

    def opening_only(self, count: int) -> Evidence:
        """The evidence with the keys of the first `count` triggers, and nothing that tells of the rest."""


def detector_for(evidence: Evidence, tokenizer: Tokenizer, version: int = RULE_VERSION) -> Detector:
    """The detector for this kind of evidence. An old `version` is for auditing the runs that it decided."""
    if isinstance(evidence.rule, Rule):
        return (Version1Detector if version == 1 else WatermarkDetector)(evidence, tokenizer, evidence.rule)
    return TargetDetector(evidence, tokenizer, version_1_text if version == 1 else visible_text)


def with_bound(detector: Detector, job: str) -> WatermarkDetector:
    """The detector, for a job that needs a bound on false accusation."""
    if not isinstance(detector, WatermarkDetector):
        raise InputError(f"A baseline gives an FMR, and no verdict to {job}: use a set of the default recipe.")
    return detector
