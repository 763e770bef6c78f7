"""Telling a copy of a fine-tune from another fine-tune of its base."""

from collections import defaultdict
from dataclasses import dataclass

from sif.errors import InputError
from sif.progress import Progress
from sif.weights.checkpoints import Checkpoint
from sif.weights.likeness import Likeness
from sif.weights.own_change import MatrixChange, Share, is_carried, measure_change, pooled_share
from sif.weights.parts import PARTS, Part
from sif.weights.rounding import is_rounded_base


@dataclass(frozen=True)
class Inheritance:
    """What a suspect has of the source's own change."""

    changes: dict[Part, list[MatrixChange]]  # only the parts that have some
    rounded: int  # matrices left out, since quantising changed them as it would anyone's
    new_connector: bool  # the source's has nothing of its base's, so all of it is the source's own

    @property
    def shares(self) -> dict[Part, Share]:
        """The share of each part's change that the suspect carries, along the weak directions."""
        return {part: pooled_share(changes, "weak") for part, changes in self.changes.items()}

    @property
    def overall(self) -> Share | None:
        """The share of all the change, or None if there is none to measure."""
        return pooled_share(self._all, "weak") if self.changes else None

    @property
    def is_copy(self) -> bool:
        """No part may plainly lack its change, since what the others share could be a public replacement."""
        if not self.changes:
            return self.new_connector and not self.rounded
        return is_carried(self._all) and not any(share.is_absent for share in self.shares.values())

    @property
    def _all(self) -> list[MatrixChange]:
        return [change for changes in self.changes.values() for change in changes]


def check_base(source: Checkpoint, base: Checkpoint, to_base: Likeness) -> None:
    """Refuse a base that the source cannot have been tuned from: a sibling would seem to carry the difference."""
    shared = {part for part in PARTS if to_base[part].is_shared}
    if not ({"vision", "language"} <= shared or {"connector", "language"} <= shared):
        raise InputError(
            f"{source.name} was not tuned from {base.name}, whose weights differ: give --base the vision-language "
            "model that it was tuned from, or leave it out."
        )


def inheritance(to_base: Likeness, to_suspect: Likeness, on_base: bool, progress: Progress) -> Inheritance:
    """Measure each matrix that all three models have. `on_base` says that the source is an adapter on this base."""
    triples = [
        (part, source, base, suspect)
        for part in PARTS
        for (source, base), (_, suspect) in zip(to_base[part].pairs, to_suspect[part].pairs, strict=True)
        if base and suspect
    ]
    changes = defaultdict(list)
    rounded = 0
    for done, (part, source, base, suspect) in enumerate(triples):
        progress("Looking for the source's own change", done, len(triples))
        if not (change := measure_change(source, base, suspect)):
            continue
        if not on_base and (source.quantised or base.quantised or is_rounded_base(source, base)):
            rounded += 1
        else:
            changes[part].append(change)
    return Inheritance(dict(changes), rounded, new_connector=not to_base["connector"].found)
