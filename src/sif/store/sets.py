"""A set: the folder of triggers, their master key, their tokenizer, and the controls' answers."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime
from tokenizers import Tokenizer

from sif.detection.detector import Detector, detector_for
from sif.detection.records import (
    AnyTarget,
    Base,
    Control,
    Digest,
    Evidence,
    Identities,
    Identity,
    Opened,
    Rule,
    Seal,
    TargetRule,
    Token,
    now,
)
from sif.detection.verdict import trigger_id
from sif.detection.watermark import load_tokenizer, trigger_key
from sif.digests import sha256
from sif.errors import InputError
from sif.files import StrPath, damaged, read_bytes, write_whole
from sif.records import FORMAT, OMITTED_IF_UNSET, Record, read_json_bytes
from sif.store.controls import control_transcripts, retirements
from sif.store.keys import derived_key, key_check, new_salt, read_key, write_key
from sif.store.triggers import TOKENIZER, read_image

MANIFEST = "manifest.json"
MASTER_KEY = "master.key"
MAX_TRIGGERS = 100_000


class Making(Record):
    """What must stay the same while a set grows."""

    source: Identity
    recipe: str
    settings: dict[str, Any]
    seed: int
    prompts: list[str]
    base: Base = None
    against: Identities = []

    @property
    def relatives(self) -> list[Identity]:
        """The base, and the other models that making steers against. None of them can vouch for strangers."""
        return [self.base, *self.against] if isinstance(self.base, Identity) else self.against


class Manifest(Record):
    """A set's first record. It never changes once the set has a trigger."""

    format: int
    id: str
    created: AwareDatetime
    key_check: Digest
    rule: Rule | TargetRule
    making: Making
    salt: Annotated[Digest | None, OMITTED_IF_UNSET] = None  # from format 3 on


class Trigger(Record):
    """A trigger as its set stores it, beside its image."""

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
    """A set's folder, as a `TriggerStore` that can grow."""

    folder: Path
    manifest: Manifest
    triggers: list[Trigger]
    run_digest = None

    @classmethod
    def create(
        cls, folder: Path, making: Making, rule: Rule | TargetRule, tokenizer: bytes, key: bytes | None
    ) -> "FingerprintSet":
        """The manifest comes last: a folder without one is a start that was cut short, and its key stands."""
        key = matching_key(folder, key) if (folder / MASTER_KEY).exists() else write_key(folder / MASTER_KEY, key)
        write_whole(folder / TOKENIZER, tokenizer)
        manifest = Manifest(
            format=FORMAT,
            id=secrets.token_hex(8),
            created=now(),
            key_check=key_check(key),
            rule=rule,
            making=making,
            salt=new_salt(),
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
    def set_id(self) -> str:
        return self.manifest.id

    @property
    def made_for(self) -> Identity:
        return self.manifest.making.source

    @property
    def rule(self) -> Rule | TargetRule:
        return self.manifest.rule

    @property
    def photo_digests(self) -> set[str]:
        return {trigger.photo_digest for trigger in self.triggers}

    @property
    def marked_model(self) -> Path:
        """Where the instruction recipe saves the model that it has trained."""
        return self.folder / "model"

    @property
    def source(self) -> str:
        """The model that the triggers are for."""
        return str(self.marked_model) if self.marked_model.exists() else self.made_for.name

    @property
    def is_begun(self) -> bool:
        """Until then, its settings may change."""
        return bool(self.triggers) or self.marked_model.exists()

    @cached_property
    def master_key(self) -> bytes:
        """The owner's secret. It never leaves the set."""
        return read_key(self.folder / MASTER_KEY)

    @cached_property
    def _set_key(self) -> bytes:
        salt = self.manifest.salt
        return derived_key(self.master_key, f"set {salt}") if salt else self.master_key

    @property
    def route_key(self) -> bytes:
        return derived_key(self._set_key, "route")

    def key(self, index: int, photo_digest: str) -> bytes:
        """The key of the trigger that is made of this photo, at this place."""
        return trigger_key(self._set_key, index, bytes.fromhex(photo_digest))

    def tokenizer_definition(self) -> bytes:
        return read_json_bytes(self.folder / TOKENIZER, self.rule.tokenizer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The owner's, with which every answer is scored."""
        return load_tokenizer(self.tokenizer_definition())

    def path(self, index: int, suffix: str) -> Path:
        """Of a trigger's record, `json`, or its image, `png`."""
        return self.folder / "triggers" / f"{trigger_id(index)}.{suffix}"

    def image_path(self, index: int) -> Path:
        return self.path(index, "png")

    def image(self, index: int) -> bytes:
        return read_image(self.image_path(index), self.triggers[index].image)

    def add(self, trigger: Trigger, png: bytes) -> None:
        """The record comes last, and makes the trigger part of the set."""
        assert trigger.index == len(self.triggers) and trigger.image == sha256(png)
        if png:
            write_whole(self.image_path(trigger.index), png)
        trigger.save(self.path(trigger.index, "json"))
        self.triggers.append(trigger)

    def controls(self) -> list[Control]:
        """Each with its answers up to its last, gaps included."""
        controls = []
        for transcript in control_transcripts(self.folder):
            transcript.check_against([trigger.image for trigger in self.triggers])
            header = transcript.header
            controls.append(
                Control(who=header.who, answers=transcript.texts(transcript.length), related=header.related)
            )
        return controls

    def seal_path(self, seal: Seal, suffix: str) -> Path:
        """Of a seal, `json`, or its timestamp, `tsr`."""
        return self.folder / "seals" / f"{seal.digest}.{suffix}"

    def seals(self) -> list[Seal]:
        """Oldest first. A set only grows, so what a seal holds orders it better than the owner's clock does."""

        def age(seal: Seal) -> tuple[object, ...]:
            answers = sum(len(control.marks) for control in seal.controls)
            return len(seal.triggers), len(seal.retired), answers, seal.date, -seal.alpha

        return sorted(map(Seal.load, (self.folder / "seals").glob("[!.]*.json")), key=age)

    def timestamp(self, seal: Seal) -> bytes | None:
        path = self.seal_path(seal, "tsr")
        return read_bytes(path) if path.exists() else None

    def detector(self) -> Detector:
        making = self.manifest.making
        evidence = Evidence(
            source=making.source,
            rule=self.rule,
            triggers=[self._opened(trigger) for trigger in self.triggers],
            controls=self.controls(),
            seals=self.seals(),
            base=making.base,
            against=making.against,
            retired=retirements(self.folder),
        )
        return detector_for(evidence, self.tokenizer)

    def _opened(self, trigger: Trigger) -> Opened:
        return Opened(
            index=trigger.index,
            key=self.key(trigger.index, trigger.photo_digest).hex(),
            image=trigger.image,
            prompt=trigger.prompt,
            uncounted=trigger.uncounted,
            source_answer=trigger.source_answer,
            target=trigger.target,
        )


def matching_key(folder: Path, wanted: bytes | None) -> bytes:
    """The key that the folder holds, which must be the wanted one if one is named."""
    key = read_key(folder / MASTER_KEY)
    if wanted not in (None, key):
        raise InputError(
            f"{folder} has another key, and a key is never overwritten: drop --key, or choose another --out."
        )
    return key
