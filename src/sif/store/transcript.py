"""What one responder was asked, what came back, and when: a header, and a file for each answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from sif.detection.records import Digest, Flag, Identity, now
from sif.detection.verdict import trigger_id
from sif.files import damaged
from sif.records import FORMAT, OMITTED_IF_UNSET, Record

HEADER = "run.json"


def sif_version() -> str:
    """That of the installed package."""
    return version("sif-vlm")


class Header(Record):
    """Who was asked about which set, and how."""

    format: int = FORMAT
    set_id: str
    who: Identity
    started: AwareDatetime = Field(default_factory=now)
    seen_before: int = 0  # triggers that this responder, or its host, had been shown earlier
    sif_version: Annotated[str | None, OMITTED_IF_UNSET] = None
    request: Annotated[dict[str, Any], OMITTED_IF_UNSET] = {}  # its parameters, less any that may be secret
    retest_of: Annotated[Digest | None, OMITTED_IF_UNSET] = None  # the run that the triggers were taken from
    related: Flag = False  # of a control, as in `Control`


class Answer(Record):
    """One answer to one trigger."""

    index: int = Field(ge=0)
    prompt: str
    image: Digest
    text: str  # as it came, reasoning included
    received: AwareDatetime
    receipt: Annotated[dict[str, str], OMITTED_IF_UNSET] = {}  # what a server said of its answer


@dataclass(frozen=True)
class Transcript:
    """The folder of a run's answers, or of a control's."""

    folder: Path
    header: Header
    answers: dict[int, Answer]

    @classmethod
    def start(cls, folder: Path, header: Header) -> "Transcript":
        """A transcript with no answer yet."""
        header = header.model_copy(update={"sif_version": sif_version()})
        header.save(folder / HEADER)
        return cls(folder, header, {})

    @classmethod
    def open(cls, folder: Path) -> "Transcript":
        """The transcript, with every file checked."""
        transcript = cls(folder, Header.load(folder / HEADER), {})
        for path in (folder / "answers").glob("[0-9]*.json"):
            answer = Answer.load(path)
            if path.stem != trigger_id(answer.index):
                raise damaged(path, f"it holds answer {trigger_id(answer.index)}")
            transcript.answers[answer.index] = answer
        return transcript

    @property
    def length(self) -> int:
        """How many triggers there are up to the last that is answered."""
        return max(self.answers, default=-1) + 1

    def path(self, index: int) -> Path:
        """Of the answer to this trigger."""
        return self.folder / "answers" / f"{trigger_id(index)}.json"

    def add(self, index: int, prompt: str, image: str, text: str, receipt: Mapping[str, str], durable: bool) -> None:
        """Store an answer."""
        answer = Answer(index=index, prompt=prompt, image=image, text=text, received=now(), receipt=dict(receipt))
        answer.save(self.path(index), durable=durable)
        self.answers[index] = answer

    def keep_first(self, count: int) -> None:
        """Delete the answers to all later triggers, and any half-written file."""
        for index in [index for index in self.answers if index >= count]:
            self.path(index).unlink()
            del self.answers[index]
        for leftover in (self.folder / "answers").glob(".*"):
            leftover.unlink()

    def check_against(self, images: Sequence[str]) -> None:
        """Every answer must be to the image that the set has in its place."""
        for index, answer in self.answers.items():
            if index >= len(images) or answer.image != images[index]:
                raise damaged(self.path(index), f"it answers a trigger {trigger_id(index)} that the set does not have")

    def texts(self, count: int) -> list[str]:
        """The answers to the first `count` triggers, empty where there is none."""
        return [self.answers[index].text if index in self.answers else "" for index in range(count)]
