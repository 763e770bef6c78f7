"""The conditions that `sif stress` takes, such as `4bit+jpeg:85+sample:0.7`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sif.changes import KINDS, TRAINING, Change
from sif.conditions.alterations import ALTERATIONS, SAMPLING_SETTINGS, Alteration, parse_alteration
from sif.errors import InputError
from sif.sda.attack import REFERENCE

NAMES = ("source", "shipped", "model", "sampling", "paraphrase", "sda", *KINDS, *ALTERATIONS)
PARAPHRASER = "google/flan-t5-base"
USUAL = (
    *("source", "jpeg:85", "webp:85", "resize:224", "crop:0.01", "blur:1", "uniform:0.04", "gaussian:0.02"),
    *("sample:0.7", "sample:1", "system", "length:64"),
    *("8bit", "4bit", "4bit+jpeg:85+sample:0.7", "prune:both", "noise:both"),
)


@dataclass
class Condition:
    name: str
    model: str | None = None  # another checkpoint, in place of the source
    changes: tuple[str, ...] = ()
    shipped: bool = False  # without the processor settings that the set was made with
    alterations: list[Alteration] = field(default_factory=list)
    paraphraser: str | None = None
    reference: str | None = None  # of the Semantic Divergence Attack

    @property
    def suspect(self) -> tuple[str | None, tuple[str, ...], bool]:
        """Scenarios that agree in this share one loaded model."""
        return self.model, self.changes, self.shipped


def parse_conditions(conditions: Sequence[str]) -> list[Condition]:
    return [scenario for condition in conditions or USUAL for scenario in _expand(condition)]


def _expand(condition: str) -> list[Condition]:
    parts = re.split(rf"\s*\+\s*(?=(?:{'|'.join(NAMES)})\b)", condition.strip(), flags=re.I)  # a path may hold a plus
    if "sampling" not in parts:
        return [_parse(parts)]
    return [_parse([setting if part == "sampling" else part for part in parts]) for setting in SAMPLING_SETTINGS]


def _parse(parts: Sequence[str]) -> Condition:
    scenario = Condition("+".join(parts))
    for part in parts:
        name, _, value = part.partition(":")
        name = name.lower()
        if name in TRAINING:
            raise InputError(f"Make a {name} copy with `sif modify`, then name it: --under model:DIR.")
        if name in KINDS:
            Change.parse(part)
            scenario.changes += (part,)
        elif name in ALTERATIONS:
            scenario.alterations.append(parse_alteration(part))
        elif name == "model" and value:
            scenario.model = value
        elif name == "paraphrase":
            scenario.paraphraser = value or PARAPHRASER
        elif name == "sda":
            scenario.reference = value or REFERENCE
        elif name in ("source", "shipped") and not value:
            scenario.shipped |= name == "shipped"
        else:
            choices = ", ".join(name for name in NAMES if name not in TRAINING)
            raise InputError(f"There is no condition {part!r}: choose from {choices}, and join them with +.")
    return scenario
