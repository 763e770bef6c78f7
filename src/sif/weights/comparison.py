"""From two models' weights, and perhaps the source's base, to a finding."""

from typing import Literal

from pydantic import BaseModel

from sif.errors import InputError
from sif.progress import Progress
from sif.weights.checkpoints import Checkpoint
from sif.weights.equality import same_values
from sif.weights.inheritance import Inheritance, check_base, inheritance
from sif.weights.likeness import Likeness, likeness, matrices_by_part, shares_connector
from sif.weights.parts import PARTS, Part

Finding = Literal["same weights", "related", "shared base", "shared parts", "no match"]

MEANINGS: dict[Finding, str] = {
    "same weights": "Every weight of one model is in the other, unchanged.",
    "related": "The suspect has the source's connector, which independent models do not share.",
    "shared base": "The two go back to one base, and the suspect is not shown to have the source's own change.",
    "shared parts": "The suspect shares a part that may be public, and is not shown to have the source's connector.",
    "no match": "No part of the source was found in the suspect.",
}
CARRIES_CHANGE = "The suspect has the source's connector, and the source's own change from its base."
NO_DIRECTION = "Weights do not say who copied whom."
NO_BASE = (
    "No base was named, so a copy cannot be told from a sibling, or from a model that the source was tuned from. "
    "If the source is a fine-tune, name its base with --base."
)
CLEARS_NO_ONE = (
    "This clears no one: a copy's weights can be permuted or rotated, which hides them and leaves its answers as "
    "they were. Test those with `sif verify`."
)
ROUNDED = (
    "Quantising is among what separates the source from its base, and changes anyone's weights alike, so {count} "
    "matrices were left out. Name both at full precision or, for QLoRA, name the unmerged adapter and no --base."
)
NO_CHANGE = "The source has no change from its base to look for in the matrices that match."
UNCLEAR = "The source's own change is too small to be measured under the suspect's other changes, such as quantising."
PARTLY = (
    "The suspect has moved in the direction of the source's change, but does not have it whole. A merge of the "
    "source, a copy tuned much further and a sibling trained on similar data can all look like this."
)


class PartComparison(BaseModel):
    """One part of the source, as found in the suspect."""

    part: Part
    similarity: float | None  # the correlation of the weights that match; None if none do
    matched: float  # the share of the part's weights that match
    own_change: float | None = None  # the share of the source's change from its base that the suspect carries
    own_change_error: float | None = None  # its standard error


class Comparison(BaseModel):
    """What `sif compare` found."""

    finding: Finding
    meaning: str
    source: str
    suspect: str
    base: str | None
    parts: list[PartComparison]
    own_change: float | None  # over all parts
    notes: list[str]


def compare_checkpoints(
    source: Checkpoint, suspect: Checkpoint, base: Checkpoint | None, progress: Progress
) -> Comparison:
    """Compare a suspect with the source, part by part."""
    parts = matrices_by_part(source.matrices)
    if lacking := [part for part in ("connector", "language") if not parts[part]]:
        raise InputError(
            f"{source.name} has no {lacking[0]} weights under any usual name: name a whole vision-language model "
            "first, and the suspect second."
        )
    to_suspect = likeness(parts, suspect.candidates, progress)
    has_connector = shares_connector(to_suspect)
    has_base_connector = False
    inherited = None
    if base:
        to_base = likeness(parts, base.candidates, progress)
        check_base(source, base, to_base)
        if same_values(source.tensors, base.tensors, progress):
            raise InputError(f"{base.name} has the source's own weights: give --base the model it was tuned from.")
        inherited = inheritance(to_base, to_suspect, source.adapter_base == base.name, progress)
        has_base_connector = has_connector or shares_connector_of(base, suspect)

    finding: Finding
    if has_connector and same_values(source.tensors, suspect.tensors, progress):
        finding = "same weights"
    elif has_connector and (inherited is None or inherited.is_copy):
        finding = "related"
    elif has_base_connector:
        finding = "shared base"
    else:
        finding = "shared parts" if any(to_suspect[part].is_shared for part in PARTS) else "no match"
    overall = inherited and inherited.overall
    return Comparison(
        finding=finding,
        meaning=CARRIES_CHANGE if base and finding == "related" else MEANINGS[finding],
        source=source.name,
        suspect=suspect.name,
        base=base.name if base else None,
        parts=[_part_comparison(part, to_suspect, inherited) for part in PARTS],
        own_change=_rounded(overall.value) if overall else None,
        notes=_notes(finding, inherited),
    )


def shares_connector_of(model: Checkpoint, other: Checkpoint) -> bool:
    """Whether `other` has the connector of `model`."""
    return shares_connector(likeness(matrices_by_part(model.matrices), other.candidates))


def _part_comparison(part: Part, to_suspect: Likeness, inherited: Inheritance | None) -> PartComparison:
    similarity = to_suspect[part].similarity()
    share = inherited.shares.get(part) if inherited else None
    return PartComparison(
        part=part,
        similarity=None if similarity is None else _rounded(similarity),
        matched=_rounded(to_suspect[part].matched),
        own_change=_rounded(share.value) if share else None,
        own_change_error=_rounded(share.error) if share else None,
    )


def _rounded(value: float) -> float:
    return round(value, 5) + 0.0  # never -0.0


def _notes(finding: Finding, inherited: Inheritance | None) -> list[str]:
    if finding == "same weights":
        return [NO_DIRECTION]
    notes = []
    if inherited is None:
        notes += [NO_BASE] if finding == "related" else []
    elif inherited.rounded:
        notes.append(ROUNDED.format(count=inherited.rounded))
    elif finding == "shared base":
        notes += _why_no_copy(inherited)
    return [*notes, NO_DIRECTION if finding == "related" else CLEARS_NO_ONE]


def _why_no_copy(inherited: Inheritance) -> list[str]:
    if not (overall := inherited.overall):
        return [NO_CHANGE]
    if any(share.is_present for share in inherited.shares.values()):
        return [PARTLY]
    return [] if overall.is_absent else [UNCLEAR]
