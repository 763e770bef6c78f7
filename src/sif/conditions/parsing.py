"""The conditions that `sif stress` takes, such as `4bit+jpeg:85+sample:0.7`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sif.changes import KINDS, TRAINING, Change
from sif.conditions.alterations import ALTERATIONS, Alteration, parse_alteration
from sif.errors import InputError
from sif.sda.attack import REFERENCE

NAMES = ("source", "shipped", "model", "sampling", "paraphrase", "sda", *KINDS, *ALTERATIONS)
JOINER = re.compile(rf"\s*\+\s*(?=(?:{'|'.join(NAMES)})\b)", re.I)  # a path or a prompt may hold a plus too
PARAPHRASER = "google/flan-t5-base"
SAMPLING_SETTINGS = [f"sample:{temperature}:{top_p}" for temperature in (0.2, 0.4, 0.6, 0.8, 1) for top_p in (0.9, 1)]
USUAL = (
    *("source", "jpeg:85", "webp:85", "resize:224", "bilinear:1.3", "crop:0.01", "shift:3", "pad", "rotate:1"),
    *("blur:1", "uniform:0.04", "gaussian:0.02", "sample:0.7", "sample:1", "system", "length:64"),
    *("8bit", "4bit", "4bit+jpeg:85+sample:0.7", "prune:both", "noise:both"),
)


@dataclass
class Condition:
    """A model, and all that happens to its weights, its queries and its answers."""

    name: str
    model: str | None = None  # a checkpoint, GGUF files or a server, in place of the source
    changes: tuple[str, ...] = ()  # to its weights, in order
    shipped: bool = False  # without the processor settings that the set was made with
    alterations: list[Alteration] = field(default_factory=list)
    paraphraser: str | None = None
    reference: str | None = None  # of the Semantic Divergence Attack

    @property
    def suspect(self) -> tuple[str | None, tuple[str, ...], bool]:
        """Conditions that agree in this share one loaded model."""
        return self.model, self.changes, self.shipped


def parse_conditions(texts: Sequence[str]) -> list[Condition]:
    """The usual conditions, if none is given. `sampling` stands for ten."""
    return [condition for text in texts or USUAL for condition in _expand(text)]


def _expand(text: str) -> list[Condition]:
    parts = JOINER.split(text.strip())
    if "sampling" not in parts:
        return [_parse(parts)]
    return [_parse([setting if part == "sampling" else part for part in parts]) for setting in SAMPLING_SETTINGS]


def _parse(parts: Sequence[str]) -> Condition:
    condition = Condition("+".join(map(_without_query, parts)))
    for part in parts:
        name, _, value = part.partition(":")
        name = name.lower()
        if name in TRAINING:
            raise InputError(f"Make a {name} copy with `sif modify`, then name it: --under model:DIR.")
        if name in KINDS:
            Change.parse(part)
            condition.changes += (part,)
        elif name in ALTERATIONS:
            condition.alterations.append(parse_alteration(part))
        elif name == "model" and value:
            condition.model = value
        elif name == "paraphrase":
            condition.paraphraser = value or PARAPHRASER
        elif name == "sda":
            condition.reference = value or REFERENCE
        elif name in ("source", "shipped") and not value:
            condition.shipped |= name == "shipped"
        else:
            choices = ", ".join(name for name in NAMES if name not in TRAINING)
            raise InputError(f"There is no condition {part!r}: choose from {choices}, and join them with +.")
    return condition


def _without_query(part: str) -> str:
    """A condition's name is printed and drawn, and a URL's query may hold a key."""
    return part.partition("?")[0] if re.match(r"(model|paraphrase):https?://", part, re.I) else part
