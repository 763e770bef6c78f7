"""Starting a set, or taking one up again on the terms that it was made on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.detection.records import Identity
from sif.detection.watermark import load_tokenizer
from sif.digests import sha256
from sif.errors import InputError
from sif.files import visible_entries
from sif.inputs.prompts import read_prompts
from sif.recipes import Recipe, recipe_named
from sif.store.sets import MANIFEST, MASTER_KEY, FingerprintSet, Making
from sif.store.triggers import TOKENIZER

if TYPE_CHECKING:
    from sif.making.executor import Loaded

CUDA_EFFORT = "high"


@dataclass(frozen=True)
class Terms:
    """What was asked for. None stands for the stored set's value, or else the default."""

    model: str
    recipe: str | None
    effort: str | None
    settings: Mapping[str, Any]
    seed: int | None
    prompts: list[str] | None
    count: int | None

    def making(self, stored: Making | None) -> Making:
        """With the gaps filled. The source has only its name so far."""
        kind = recipe_named(self.recipe or (stored.recipe if stored else "default"))
        settings = dict(recipe_of(stored)) if stored and stored.recipe == kind.name else {}
        if self.effort is not None:
            settings |= kind.at_effort(self.effort)
        settings |= self.settings
        if self.count:
            settings |= kind.for_count(self.count)
        stored_seed = stored.seed if stored else 0
        return Making(
            source=Identity(kind="model", name=self.model),
            recipe=kind.name,
            settings=kind.of(settings).model_dump(mode="json"),
            seed=stored_seed if self.seed is None else self.seed,
            prompts=self.prompts or (stored.prompts if stored else read_prompts()),
        )

    def on_cuda(self) -> "Terms":
        """For a new set on a GPU. A number of steps says how hard to work, as an effort does."""
        is_open = self.effort is None and "steps" not in self.settings
        has_effort = CUDA_EFFORT in recipe_named(self.recipe or "default").efforts
        return replace(self, effort=CUDA_EFFORT) if is_open and has_effort else self


def recipe_of(making: Making) -> Recipe:
    """The recipe that a set's triggers are made by."""
    return recipe_named(making.recipe).stored(making.settings)


def check_out(folder: Path) -> None:
    """Refuse a folder that holds anything but a set, or the start of one."""
    names = {path.name for path in visible_entries(folder)}
    cut_short = names in (set(), {MASTER_KEY}, {MASTER_KEY, TOKENIZER})
    if folder.is_file() or not (cut_short or MANIFEST in names):
        raise InputError(f"{folder} is not empty, and has no {MANIFEST} of a set: choose another --out.")


def refuse_change(stored: FingerprintSet, making: Making) -> None:
    """Refuse terms that differ from a begun set's."""
    old = _by_complaint(stored.manifest.making)
    new = _by_complaint(making)
    for term, value in old.items():
        if new.get(term) != value:
            was = f" ({value}, not {new.get(term)})" if term.endswith("setting") and not isinstance(value, list) else ""
            raise InputError(f"{stored.folder} was made with {term}{was}: use the same, or choose another --out.")


def open_set(
    folder: Path, stored: FingerprintSet | None, making: Making, loaded: "Loaded", key: bytes | None
) -> FingerprintSet:
    """The set, for the source as it was loaded. One that is not begun may still change its settings."""
    making = making.model_copy(update={"source": loaded.source})
    for expected, found in zip(making.relatives, loaded.rivals, strict=False):
        if expected.weights != found.weights:
            raise InputError(f"The workers find other weights at {found.name} than this machine: give all the same.")
    if stored and stored.is_begun:
        refuse_change(stored, making)
        vocabulary = load_tokenizer(loaded.tokenizer).get_vocab()
        if not stored.tokenizer.get_vocab().items() <= vocabulary.items():
            raise InputError(f"{folder} was made with another tokenizer: use the same, or choose another --out.")
        return stored
    if stored and stored.manifest.making == making:
        return stored
    rule = recipe_of(making).rule(sha256(loaded.tokenizer))
    return FingerprintSet.create(folder, making, rule, loaded.tokenizer, key)


def _by_complaint(making: Making) -> dict[str, Any]:
    """Each term, under the words for a change in it."""
    settings = {"recipe": making.recipe, "seed": making.seed} | recipe_of(making).model_dump(mode="json")
    return {
        "another model": making.source.weights,
        "other processor settings": making.source.settings,
        "other prompts": making.prompts,
        **{f"another {name!r} setting": value for name, value in settings.items()},
    }
