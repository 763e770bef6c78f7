"""The records that sets, runs and seals are made of. docs/formats.md describes them for other programs.

Published digests cover every field of `Opened`, `Seal` and what those hold: a new field there needs a new format,
and must be left out of the records that do not use it.
"""

import hmac
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from sif.detection import verdict, watermark
from sif.detection.targets import Target
from sif.detection.watermark import Counts, Watermark
from sif.digests import canonical, sha256
from sif.records import Record

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Token = Annotated[int, Field(ge=0, lt=2**32)]
AnyTarget = Annotated[Target | None, Field(exclude_if=lambda target: target is None)]  # only baselines have one


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Identity(Record):
    """Who answers. It never holds a credential."""

    kind: Literal["model", "endpoint", "sheet"]
    name: str  # a hub id, a folder, a URL or a sheet's name
    model: str | None = None  # at an endpoint, or behind a chat page
    revision: str | None = None
    weights: Digest | None = None
    settings: dict[str, Any] = {}  # of the processor, or of the request
    template: Annotated[dict[str, Any], Field(exclude_if=lambda template: not template)] = {}  # such as thinking off

    @property
    def label(self) -> str:
        return f"{self.model} at {self.name}" if self.model else self.name

    @property
    def slug(self) -> str:
        """The same for the same weights or endpoint, asked in the same way."""
        return sha256(canonical([self.weights or self.name, self.model, self.settings]))[:16]


class Rule(Record):
    """How a set's answers are scored."""

    gamma: float = Field(gt=0, lt=1)
    counts: Counts
    tokenizer: Digest


class TargetRule(Record):
    """How a baseline's answers are asked for. Each trigger holds its own target."""

    max_tokens: int = Field(ge=1)
    tokenizer: Digest


def rule_constants() -> dict[str, Any]:
    return {
        "hit_level": watermark.HIT_LEVEL,
        "min_green": watermark.MIN_GREEN,
        "usable_tokens": watermark.USABLE_TOKENS,
        "usable_counted": watermark.USABLE_COUNTED,
        "min_word_letters": watermark.MIN_WORD_LETTERS,
        "floor": verdict.FLOOR,
        "control_margin": verdict.CONTROL_MARGIN,
        "bets": list(verdict.BETS),
    }


class Opened(Record):
    """All that scoring needs of one trigger, its key included."""

    index: int
    key: Digest = Field(repr=False)
    image: Digest
    prompt: str
    uncounted: list[Token]
    source_answer: str
    target: AnyTarget = None

    def watermark(self, rule: Rule) -> Watermark:
        return Watermark(bytes.fromhex(self.key), rule.gamma, rule.counts, frozenset(self.uncounted))

    def commitment(self) -> str:
        """Binds every field, and hides them behind the key."""
        return sha256(canonical(self.model_dump(mode="json")))

    def commit_to(self, answer: str) -> str:
        return hmac.digest(bytes.fromhex(self.key), answer.encode(), "sha256").hex()


class Mark(Record):
    """What a control's answer came to, without the answer or the key."""

    commitment: Digest
    hit: bool
    usable: bool


class Control(Record):
    who: Identity
    answers: list[str]  # to the first triggers
    unopened: list[Mark] = []  # for the triggers after those, whose keys stay secret


class SealedControl(Record):
    who: Identity
    marks: list[Mark]


class Seal(Record):
    format: int
    date: AwareDatetime  # by the owner's clock
    source: Identity
    rule: Rule
    constants: dict[str, Any]
    alpha: float
    triggers: list[Digest]
    controls: list[SealedControl]

    def statement(self) -> bytes:
        return canonical(self.model_dump(mode="json"))

    @property
    def digest(self) -> str:
        return sha256(self.statement())


class Evidence(Record):
    """The owner's side of a verdict."""

    source: Identity
    rule: Rule | TargetRule
    triggers: list[Opened]
    controls: list[Control]
    seals: list[Seal]  # oldest first
