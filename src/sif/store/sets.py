"""A set: the folder of triggers, their master key, their tokenizer, and the controls' answers."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime
from tokenizers import Tokenizer

from sif.detection.detector import Detector
from sif.detection.records import (
    AnyTarget,
    Control,
    Digest,
    Evidence,
    Identity,
    Opened,
    Rule,
    Seal,
    TargetRule,
    Token,
    now,
)
from sif.detection.target_detector import detector_for
from sif.detection.verdict import trigger_id
from sif.detection.watermark import load_tokenizer, trigger_key
from sif.digests import sha256
from sif.errors import InputError
from sif.files import StrPath, damaged, read_checked, visible_entries, write_whole
from sif.records import BASELINE_FORMAT, FORMAT, Record
from sif.store.keys import key_check, read_key, write_key
from sif.store.transcript import HEADER, Transcript

MANIFEST = "manifest.json"
MASTER_KEY = "master.key"
TOKENIZER = "tokenizer.json"
NO_IMAGE = sha256(b"")
MAX_TRIGGERS = 100_000


class Making(Record):
    """What must stay the same while a set grows."""

    source: Identity
    recipe: str
    settings: dict[str, Any]
    seed: int
    prompts: list[str]


class Manifest(Record):
    format: int
    id: str
    created: AwareDatetime
    key_check: Digest
    rule: Rule | TargetRule
    making: Making


class Trigger(Record):
    index: int
    photo: str  # its name in the folder of photos
    photo_digest: Digest
    image: Digest
    prompt: str
    uncounted: list[Token]
    plain_answer: str  # the source's answer to the photo
    source_answer: str  # and to the saved trigger
    steps: int
    flaw: str | None
    target: AnyTarget = None


@dataclass(frozen=True)
class FingerprintSet:
    folder: Path
    manifest: Manifest
    triggers: list[Trigger]

    @classmethod
    def create(
        cls, folder: Path, making: Making, rule: Rule | TargetRule, tokenizer: bytes, key: bytes | None
    ) -> "FingerprintSet":
        """The manifest comes last: a folder without one is a start that was cut short, and its key stands."""
        key = matching_key(folder, key) if (folder / MASTER_KEY).exists() else write_key(folder / MASTER_KEY, key)
        write_whole(folder / TOKENIZER, tokenizer)
        manifest = Manifest(
            format=FORMAT if isinstance(rule, Rule) else BASELINE_FORMAT,
            id=secrets.token_hex(8),
            created=now(),
            key_check=key_check(key),
            rule=rule,
            making=making,
        )
        manifest.save(folder / MANIFEST)
        return cls(folder, manifest, [])

    @classmethod
    def open(cls, folder: StrPath, *, may_be_empty: bool = False) -> "FingerprintSet":
        """The set, with every file checked."""
        folder = Path(folder)
        if not (folder / MANIFEST).exists():
            raise InputError(f"{folder} is not a set (it has no {MANIFEST}): name a folder that `sif make` wrote.")
        opened = cls(folder, Manifest.load(folder / MANIFEST), [])
        if key_check(opened.master_key) != opened.manifest.key_check:
            raise damaged(folder / MASTER_KEY, "it is not this set's key")
        opened.tokenizer_definition()
        numbers = [int(path.stem) for path in (folder / "triggers").glob("*.json") if path.stem.isdecimal()]
        for index in range(max(numbers, default=-1) + 1):
            opened.triggers.append(Trigger.load(opened.path(index, "json")))
            if opened.triggers[index].index != index:
                raise damaged(opened.path(index, "json"), "it holds another trigger")
            opened.image(index)
        if not (opened.triggers or may_be_empty):
            raise InputError(f"{folder} has no trigger yet: run `sif make` again to finish it.")
        return opened

    @property
    def marked_model(self) -> Path:
        """Where the instruction recipe saves the model that it has trained."""
        return self.folder / "model"

    @property
    def source(self) -> str:
        """The model that the triggers are for."""
        return str(self.marked_model) if self.marked_model.exists() else self.manifest.making.source.name

    @property
    def is_begun(self) -> bool:
        """Until then, its settings may change."""
        return bool(self.triggers) or self.marked_model.exists()

    @cached_property
    def master_key(self) -> bytes:
        return read_key(self.folder / MASTER_KEY)

    def tokenizer_definition(self) -> bytes:
        return read_checked(self.folder / TOKENIZER, self.manifest.rule.tokenizer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokenizer_definition())

    def key(self, index: int, photo_digest: str) -> bytes:
        return trigger_key(self.master_key, index, bytes.fromhex(photo_digest))

    def path(self, index: int, suffix: str) -> Path:
        return self.folder / "triggers" / f"{trigger_id(index)}.{suffix}"

    def image(self, index: int) -> bytes:
        return read_image(self.path(index, "png"), self.triggers[index].image)

    def add(self, trigger: Trigger, png: bytes) -> None:
        """The record comes last, and makes the trigger part of the set."""
        assert trigger.index == len(self.triggers) and trigger.image == sha256(png)
        if png:
            write_whole(self.path(trigger.index, "png"), png)
        trigger.save(self.path(trigger.index, "json"))
        self.triggers.append(trigger)

    def control_folder(self, who: Identity) -> Path:
        return self.folder / "controls" / who.slug

    def controls(self) -> list[Control]:
        controls = []
        for folder in visible_entries(self.folder / "controls"):
            if not (folder / HEADER).exists() and not (folder / "answers").exists():
                continue
            transcript = Transcript.open(folder)
            transcript.check_against([trigger.image for trigger in self.triggers])
            if answers := transcript.texts(transcript.unbroken()):
                controls.append(Control(who=transcript.header.who, answers=answers))
        return controls

    def seal_path(self, seal: Seal, suffix: str) -> Path:
        return self.folder / "seals" / f"{seal.digest}.{suffix}"

    def seals(self) -> list[Seal]:
        seals = map(Seal.load, (self.folder / "seals").glob("[!.]*.json"))
        return sorted(seals, key=lambda seal: (seal.date, len(seal.triggers), len(seal.controls)))

    def detector(self) -> Detector:
        triggers = [
            Opened(
                index=trigger.index,
                key=self.key(trigger.index, trigger.photo_digest).hex(),
                image=trigger.image,
                prompt=trigger.prompt,
                uncounted=trigger.uncounted,
                source_answer=trigger.source_answer,
                target=trigger.target,
            )
            for trigger in self.triggers
        ]
        source, rule = self.manifest.making.source, self.manifest.rule
        evidence = Evidence(source=source, rule=rule, triggers=triggers, controls=self.controls(), seals=self.seals())
        return detector_for(evidence, self.tokenizer)


def read_image(path: Path, digest: str) -> bytes:
    return b"" if digest == NO_IMAGE else read_checked(path, digest)


def matching_key(folder: Path, wanted: bytes | None) -> bytes:
    key = read_key(folder / MASTER_KEY)
    if wanted not in (None, key):
        raise InputError(
            f"{folder} has another key, and a key is never overwritten: drop --key, or choose another --out."
        )
    return key
