"""Starting a set, or taking one up again on the terms that it was made on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.commands.calibrate import refuse_source
from sif.errors import InputError
from sif.evidence.fingerprints import (
    MANIFEST,
    MASTER_KEY,
    TOKENIZER,
    FingerprintSet,
    Making,
)
from sif.evidence.records import Identity, Rule
from sif.files import sha256, visible_entries
from sif.prompts import read_prompts
from sif.recipes import build_recipe

if TYPE_CHECKING:
    from sif.local.vlm import VLM


def check_out(folder: Path) -> None:
    names = {path.name for path in visible_entries(folder)}
    cut_short = names in (set(), {MASTER_KEY}, {MASTER_KEY, TOKENIZER})
    if folder.is_file() or not (cut_short or MANIFEST in names):
        raise InputError(f"{folder} is not empty, and has no {MANIFEST} of a set: choose another --out.")


def terms_asked_for(
    stored: Making | None,
    model: str,
    recipe: str | None,
    settings: Mapping[str, Any],
    seed: int | None,
    prompts: list[str] | None,
) -> Making:
    """What was asked for, with the gaps filled from the stored set or the defaults."""
    name = recipe or (stored.recipe if stored else "default")
    inherited = stored.settings if stored and stored.recipe == name else {}
    return Making(
        source=Identity(kind="model", name=model),
        recipe=name,
        settings=build_recipe(name, inherited | dict(settings)).model_dump(),
        seed=seed if seed is not None else stored.seed if stored else 0,
        prompts=prompts or (stored.prompts if stored else read_prompts()),
    )


def refuse_change(stored: FingerprintSet, making: Making) -> None:
    def terms(making: Making) -> dict[str, Any]:
        model = {"another model": making.source.weights, "other processor settings": making.source.settings}
        values = {"recipe": making.recipe, "seed": making.seed} | making.settings
        return (
            model
            | {"other prompts": making.prompts}
            | {f"another {name!r} setting": value for name, value in values.items()}
        )

    old, new = terms(stored.manifest.making), terms(making)
    for term, value in old.items():
        if new.get(term) != value:
            was = f" ({value}, not {new.get(term)})" if term.endswith("setting") else ""
            raise InputError(f"{stored.folder} was made with {term}{was}: use the same, or choose another --out.")


def load_and_open(
    folder: Path,
    stored: FingerprintSet | None,
    making: Making,
    processor: Mapping[str, Any] | None,
    key: bytes | None,
    controls: Sequence[str],
) -> tuple[FingerprintSet, "VLM"]:
    """Load the source, and open the set. One that has no trigger yet may still change its settings."""
    from sif.local.checkpoint import read_config
    from sif.local.vlm import VLM

    for name in controls:  # a wrong name should not wait for the triggers
        refuse_source(making.source, Identity(kind="model", name=name))
        read_config(name)
    inherited = stored.manifest.making.source.settings if stored and stored.triggers else None
    vlm = VLM.load(making.source.name, processor or inherited)
    if getattr(vlm.model, "is_quantized", False):
        raise InputError(f"{making.source.name} is quantised: make triggers from the full-precision checkpoint.")
    making = making.model_copy(update={"source": vlm.identity(making.source.name)})
    if stored and stored.triggers:
        refuse_change(stored, making)
        if not stored.tokenizer.get_vocab().items() <= vlm.tokenizer.get_vocab().items():
            raise InputError(f"{folder} was made with another tokenizer: use the same, or choose another --out.")
    if stored and (stored.triggers or stored.manifest.making == making):
        return stored, vlm
    recipe = build_recipe(making.recipe, making.settings)
    rule = Rule(gamma=recipe.gamma, counts=recipe.counts, tokenizer=sha256(vlm.tokenizer_definition))
    return FingerprintSet.create(folder, making, rule, vlm.tokenizer_definition, key), vlm
