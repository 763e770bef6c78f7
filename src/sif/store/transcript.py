"""What one responder was asked, what came back, and when: a header, and a file for each answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import AwareDatetime, Field

from sif.detection.records import Digest, Identity, now
from sif.detection.verdict import trigger_id
from sif.files import damaged
from sif.records import Record

HEADER = "run.json"


class Header(Record):
    format: int
    set_id: str
    who: Identity
    started: AwareDatetime
    seen_before: int  # triggers that this responder had been shown in earlier tests


class Answer(Record):
    index: int = Field(ge=0)
    prompt: str
    image: Digest
    text: str  # as it came, reasoning included
    received: AwareDatetime


@dataclass(frozen=True)
class Transcript:
    folder: Path
    header: Header
    answers: dict[int, Answer]

    @classmethod
    def start(cls, folder: Path, set_id: str, format: int, who: Identity, seen_before: int = 0) -> "Transcript":
        header = Header(format=format, set_id=set_id, who=who, started=now(), seen_before=seen_before)
        header.save(folder / HEADER)
        return cls(folder, header, {})

    @classmethod
    def open(cls, folder: Path) -> "Transcript":
        transcript = cls(folder, Header.load(folder / HEADER), {})
        for path in (folder / "answers").glob("[0-9]*.json"):
            answer = Answer.load(path)
            if path.stem != trigger_id(answer.index):
                raise damaged(path, f"it holds answer {trigger_id(answer.index)}")
            transcript.answers[answer.index] = answer
        return transcript

    def path(self, index: int) -> Path:
        return self.folder / "answers" / f"{trigger_id(index)}.json"

    def add(self, index: int, prompt: str, image: str, text: str, *, durable: bool = True) -> None:
        answer = Answer(index=index, prompt=prompt, image=image, text=text, received=now())
        answer.save(self.path(index), durable=durable)
        self.answers[index] = answer

    def check_against(self, images: Sequence[str]) -> None:
        """Every answer must be to the image that the set has in its place."""
        for index, answer in self.answers.items():
            if index >= len(images) or answer.image != images[index]:
                raise damaged(self.path(index), f"it answers a trigger {trigger_id(index)} that the set does not have")

    def texts(self, count: int) -> list[str]:
        return [self.answers[index].text if index in self.answers else "" for index in range(count)]

    def unbroken(self) -> int:
        """How many of the first triggers are answered, with no gap."""
        return next(index for index in range(len(self.answers) + 1) if index not in self.answers)
