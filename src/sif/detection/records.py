"""The records that sets, runs and seals are made of. docs/formats.md describes them for other programs.

Published digests cover every field of `Opened`, `Seal` and what those hold. So a field that a later format adds
is `OMITTED_IF_UNSET`, and records that do not use it keep their digests.
"""

import hmac
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from sif.detection.targets import Target
from sif.detection.watermark import Counts, Watermark
from sif.digests import canonical, sha256
from sif.records import OMITTED_IF_UNSET, Record

NO_BASE: Literal["none"] = "none"

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Token = Annotated[int, Field(ge=0, lt=2**32)]
Role = Literal["control", "base", "relative"]
Flag = Annotated[bool, OMITTED_IF_UNSET]
AnyTarget = Annotated[Target | None, OMITTED_IF_UNSET]  # only baselines have one


def now() -> datetime:
    """The time, as records hold it."""
    return datetime.now(UTC).replace(microsecond=0)


class Identity(Record):
    """Who answers, and all that shapes how they are asked. It never holds a credential."""

    kind: Literal["model", "endpoint", "sheet", "function"]
    name: str  # a hub id, a folder, a URL, or the name of a sheet or a function
    model: str | None = None  # at an endpoint, or behind a chat page
    revision: str | None = None
    weights: Digest | None = None
    settings: dict[str, Any] = {}  # of the processor, or of the request
    template: Annotated[dict[str, Any], OMITTED_IF_UNSET] = {}  # of the chat template, such as thinking off
    route: Annotated[Digest | None, OMITTED_IF_UNSET] = None  # a keyed digest of whatever else may choose who answers
    suffix: Annotated[str, OMITTED_IF_UNSET] = ""  # added to every prompt

    @property
    def label(self) -> str:
        """The name that people are shown."""
        return f"{self.model} at {self.name}" if self.model else self.name

    @property
    def slug(self) -> str:
        """The same for the same weights or endpoint, asked in the same way."""
        how = [self.route, self.suffix] if self.route or self.suffix else []
        return sha256(canonical([self.weights or self.name, self.model, self.settings, *how]))[:16]

    def is_same(self, other: "Identity") -> bool:
        """Whether the same model answers, however it is asked."""
        if self.weights or other.weights:
            return self.weights == other.weights
        return (self.name, self.model, self.route) == (other.name, other.model, other.route)


Base = Annotated[Identity | Literal["none"] | None, OMITTED_IF_UNSET]  # None: the set does not say
Identities = Annotated[list[Identity], OMITTED_IF_UNSET]


class Rule(Record):
    """How a set's answers are scored."""

    gamma: float = Field(gt=0, lt=1)
    counts: Counts
    tokenizer: Digest


class TargetRule(Record):
    """How a baseline's answers are asked for. Each trigger holds its own target."""

    max_tokens: int = Field(ge=1)
    tokenizer: Digest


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
        """This trigger's green list."""
        return Watermark(bytes.fromhex(self.key), rule.gamma, rule.counts, frozenset(self.uncounted))

    def commitment(self) -> str:
        """Binds every field, and hides them behind the key."""
        return sha256(canonical(self.model_dump(mode="json")))

    def commit_to(self, answer: str) -> str:
        """Binds an answer to this trigger, and hides it behind the key."""
        return hmac.digest(bytes.fromhex(self.key), answer.encode(), "sha256").hex()


class Mark(Record):
    """What a control's answer came to, without the answer or the key."""

    commitment: Digest
    hit: bool
    usable: bool


class Control(Record):
    """An innocent model, and its answers."""

    who: Identity
    answers: list[str]  # to the first triggers; empty where it gave none
    unopened: list[Mark] = []  # for the triggers after those, whose keys stay secret
    related: Flag = False  # such as the source's base: its hits count, but it cannot vouch for strangers
    off_topic: Flag = False  # its answers to the whole set are not about the photos


class MarkedControl(Record):
    """A control with marks in place of answers, as a seal holds it."""

    who: Identity
    marks: list[Mark]
    related: Flag = False
    off_topic: Flag = False

    @property
    def hits(self) -> int:
        """In all its answers."""
        return sum(mark.hit for mark in self.marks)

    @property
    def mostly_usable(self) -> bool:
        """Whether over half of its answers are."""
        return 2 * sum(mark.usable for mark in self.marks) > len(self.marks)

    @property
    def vouches(self) -> bool:
        """Whether it shows that the triggers spare a stranger."""
        return self.mostly_usable and not (self.related or self.off_topic)


class Retirement(Record):
    """The owner's statement that a control no longer counts. It stays with the set for good."""

    who: Identity
    reason: str
    date: AwareDatetime
    hits: int
    answers: int


Retirements = Annotated[list[Retirement], OMITTED_IF_UNSET]


class Seal(Record):
    """A commitment to a set as it stood. Its digest is what the owner publishes."""

    format: int
    date: AwareDatetime  # by the owner's clock
    source: Identity
    rule: Rule
    constants: dict[str, Any]
    alpha: float
    triggers: list[Digest]
    controls: list[MarkedControl]
    base: Base = None
    against: Identities = []
    retired: Retirements = []

    def statement(self) -> bytes:
        """What the digest, and a timestamp, are of."""
        return canonical(self.model_dump(mode="json"))

    @property
    def digest(self) -> str:
        """The one to publish."""
        return sha256(self.statement())


class Evidence(Record):
    """The owner's side of a verdict."""

    source: Identity
    rule: Rule | TargetRule
    triggers: list[Opened]
    controls: list[Control]  # but for the retired ones
    seals: list[Seal]  # oldest first
    base: Base = None
    against: Identities = []  # other models that making steered against
    retired: Retirements = []

    @property
    def base_name(self) -> str | None:
        """The base's name, "none", or None if the set does not say."""
        return self.base.label if isinstance(self.base, Identity) else self.base

    def role_of(self, control: MarkedControl) -> Role:
        """What this innocent model is to the source."""
        if isinstance(self.base, Identity) and self.base.is_same(control.who):
            return "base"
        return "relative" if control.related else "control"
