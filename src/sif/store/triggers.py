"""Where a test takes its triggers from: the owner's set, or a run that an expert was handed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sif.detection.detector import Detector
from sif.detection.records import Identity, Rule, Seal, TargetRule
from sif.digests import sha256
from sif.files import read_checked

TOKENIZER = "tokenizer.json"
NO_IMAGE = sha256(b"")


class Question(Protocol):
    """The part of a trigger that a suspect is shown."""

    @property
    def index(self) -> int: ...

    @property
    def prompt(self) -> str: ...

    @property
    def image(self) -> str:
        """The digest of its file."""


class TriggerStore(Protocol):
    """A set, or a finished run."""

    @property
    def folder(self) -> Path: ...

    @property
    def set_id(self) -> str: ...

    @property
    def triggers(self) -> Sequence[Question]: ...

    @property
    def made_for(self) -> Identity:
        """The source."""

    @property
    def rule(self) -> Rule | TargetRule: ...

    @property
    def run_digest(self) -> str | None:
        """None for a set."""

    @property
    def route_key(self) -> bytes:
        """For digests of request settings that may be secret."""

    @property
    def photo_digests(self) -> set[str]:
        """Of the photos that the triggers were made from, where they are known."""

    def detector(self) -> Detector:
        """The evidence under today's rule."""

    def image_path(self, index: int) -> Path: ...

    def image(self, index: int) -> bytes:
        """The checked file; empty for a trigger of text alone."""

    def timestamp(self, seal: Seal) -> bytes | None:
        """The authority's reply, if the seal has one."""

    def tokenizer_definition(self) -> bytes: ...


def read_image(path: Path, digest: str) -> bytes:
    """A trigger's checked file, or no bytes for a trigger of text alone."""
    return b"" if digest == NO_IMAGE else read_checked(path, digest)
