"""What both detectors do alike: score the stored answers, and open a part of the evidence."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenizers import Tokenizer

from sif.detection.records import Control, Evidence, Mark, MarkedControl
from sif.detection.watermark import Score


@dataclass(frozen=True)
class Scorer(ABC):
    """The evidence, and a way to score answers to its triggers."""

    evidence: Evidence
    tokenizer: Tokenizer

    @abstractmethod
    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        """Scores of answers to consecutive triggers, from trigger `first` on."""

    @abstractmethod
    def matches(self, scores: Sequence[Score]) -> list[bool]:
        """Which answers the paper's FMR counts."""

    def fmr(self, scores: Sequence[Score]) -> float | None:
        """The paper's fingerprint matching rate."""
        matches = self.matches(scores)
        return sum(matches) / len(matches) if matches else None

    @cached_property
    def source_scores(self) -> list[Score]:
        """Of the source's stored answers."""
        return self.score([trigger.source_answer for trigger in self.evidence.triggers])

    @cached_property
    def control_scores(self) -> list[list[Score]]:
        """Of each control's opened answers."""
        return [self.score(control.answers) for control in self.evidence.controls]

    @cached_property
    def marked_controls(self) -> list[MarkedControl]:
        """The evidence's controls, in order, with what each answer came to."""
        marked = []
        for number, control in enumerate(self.evidence.controls):
            answered = zip(self.evidence.triggers, control.answers, self.control_scores[number], strict=False)
            marks = [
                Mark(commitment=trigger.commit_to(answer), hit=score.hit, usable=score.usable)
                for trigger, answer, score in answered
            ]
            off_topic = control.off_topic if control.unopened else self.is_off_topic(number)
            marked.append(
                MarkedControl(
                    who=control.who, marks=marks + control.unopened, related=control.related, off_topic=off_topic
                )
            )
        return marked

    def is_off_topic(self, control: int) -> bool:
        """Whether the answers of the control with this number are known not to be about the photos."""
        return False

    def opening_only(self, count: int) -> Evidence:
        """The evidence with the keys of the first `count` triggers, and nothing that tells of the rest."""
        controls = [
            Control(
                who=control.who,
                answers=control.answers[:count],
                unopened=marked.marks[count:],
                related=marked.related,
                off_topic=marked.off_topic,
            )
            for control, marked in zip(self.evidence.controls, self.marked_controls, strict=True)
        ]
        return self.evidence.model_copy(update={"triggers": self.evidence.triggers[:count], "controls": controls})
