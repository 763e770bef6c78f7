"""Make a set of triggers for a model, or resume or grow one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sif.detection.records import Identity
from sif.digests import sha256
from sif.errors import InputError, require_extra
from sif.files import StrPath, locked
from sif.inputs.pairs import read_pairs
from sif.inputs.photos import Photo, decoded, find_photos, no_usable_photo
from sif.inputs.prompts import read_prompts
from sif.making.resume import ExecutorConfig, check_out, open_set, refuse_change, terms_asked_for
from sif.making.summary import Made, summarise
from sif.progress import Progress, silent
from sif.recipes import build_recipe
from sif.recipes.baselines import Instruction, ProFLingo
from sif.recipes.watermarks import WatermarkRecipe
from sif.store.keys import read_key
from sif.store.sets import MANIFEST, MAX_TRIGGERS, FingerprintSet, Trigger, matching_key
from sif.verification.controls import add_control, refuse_source
from sif.verification.suspect import SuspectOptions, is_url, open_suspect

DEFAULT_COUNT = 200
BATCH = 8


def make(
    model: StrPath,
    photos: StrPath | None,
    out: StrPath,
    *,
    count: int | None = None,
    recipe: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    key: StrPath | None = None,
    prompts: StrPath | None = None,
    pairs: StrPath | None = None,
    min_tokens: int | None = None,
    base: StrPath | None = None,
    against: Sequence[StrPath] = (),
    controls: Sequence[StrPath] = (),
    settings: Mapping[str, Any] | None = None,
    processor: Mapping[str, Any] | None = None,
    batch: int = BATCH,
    workers: int | None = None,
    ray: str | None = None,
    gpus: int = 1,
    progress: Progress = silent,
) -> Made:
    """Turn photos into triggers for `model`, by default one for each usable photo, up to 200.

    `base` is the model that it was tuned from, or "none"; by default its card or its adapter's settings say.
    For a set that exists, what is not given is taken from the set, and what is given must agree with it.
    """
    require_extra("local", "sif make")
    folder, model, config = Path(out), os.fspath(model), ExecutorConfig(batch, workers, ray, gpus)
    control_names = _names(controls)
    base_name = None if base is None else os.fspath(base)
    options = {"steps": steps, "min_tokens": min_tokens, "pairs": None if pairs is None else read_pairs(Path(pairs))}
    given = dict(settings or {}) | {name: value for name, value in options.items() if value is not None}
    if not 1 <= (DEFAULT_COUNT if count is None else count) <= MAX_TRIGGERS:
        raise InputError(f"--count must be from 1 to {MAX_TRIGGERS:,}.")
    if any(map(is_url, [model, base_name or "", *_names(against), *control_names])):
        raise InputError("sif make needs local models: add a control that is a server with `sif calibrate`.")
    master_key = None if key is None else read_key(Path(key))
    pool = None if prompts is None else read_prompts(Path(prompts))
    check_out(folder)

    with locked(folder, f"Another `sif make` is working on {folder}: wait for it to end."):
        stored = FingerprintSet.open(folder, may_be_empty=True) if (folder / MANIFEST).exists() else None
        if stored:
            matching_key(folder, master_key)
        begun = stored if stored and stored.is_begun else None
        making = terms_asked_for(begun.manifest.making if begun else None, model, recipe, given, seed, pool, count)
        if begun:
            refuse_change(begun, making.model_copy(update={"source": begun.manifest.making.source}))
        chosen, triggers = build_recipe(making.recipe, making.settings), stored.triggers if stored else []
        if isinstance(chosen, Instruction | ProFLingo):
            usable, wanted = iter(list[Photo]()), max(0, _text_triggers(chosen, count, config) - len(triggers))
        else:
            usable, wanted = _unused_photos(photos, triggers, making.seed, count)

        from sif.local.preflight import check_can_answer
        from sif.local.processors import overrides_for
        from sif.making.relatives import refuse_relative_as_control, with_relatives, with_stored_relatives

        if begun:
            making = with_stored_relatives(making, begun, base_name, _names(against))
        elif isinstance(chosen, WatermarkRecipe):  # a baseline accuses no one
            making = with_relatives(making, base_name, _names(against), processor)
        overrides = processor or (begun.made_for.settings if begun else None)
        for name in control_names:  # a wrong name should not wait for the triggers
            refuse_source(making.source, Identity(kind="model", name=name))
            refuse_relative_as_control(making, check_can_answer(name, overrides_for(name, model, overrides)))

        with open_set(folder, stored, making, processor, master_key, config) as (fingerprints, executor):
            from sif.making.pipeline import grow
            from sif.making.specs import orders_for

            if wanted:
                orders, total = orders_for(executor, fingerprints, chosen, usable, wanted, count or 1, progress)
                grow(executor, fingerprints, chosen, orders, total, progress)
        del executor  # a control needs the memory
        for name in [*(relative.name for relative in making.relatives), *control_names]:
            options = SuspectOptions(processor=overrides_for(name, model, fingerprints.made_for.settings))
            with open_suspect(name, options) as control:
                add_control(fingerprints, control, progress)
        return summarise(fingerprints)


def _names(models: Sequence[StrPath]) -> list[str]:
    return [os.fspath(name) for name in ([models] if isinstance(models, str | os.PathLike) else models)]


def _text_triggers(recipe: Instruction | ProFLingo, count: int | None, config: ExecutorConfig) -> int:
    if isinstance(recipe, Instruction):
        if config.uses_ray:
            raise InputError("The instruction recipe trains one model: leave out --workers and --ray.")
        return recipe.secrets
    if (count or 0) > len(recipe.pairs):
        raise InputError(
            f"There are {len(recipe.pairs)} questions, fewer than --count {count}: give more with --pairs."
        )
    return count or len(recipe.pairs)


def _unused_photos(
    folder: StrPath | None, triggers: Sequence[Trigger], seed: int, count: int | None
) -> tuple[Iterator[Photo], int]:
    """The photos that are not triggers yet, and how many more triggers to make."""
    if folder is None:
        raise InputError("This recipe makes triggers from photos: name a folder of them after MODEL.")
    used = {trigger.photo_digest for trigger in triggers}
    wanted = max(0, (count or DEFAULT_COUNT) - len(triggers))
    usable = _usable([photo for photo in find_photos(Path(folder)) if photo.digest not in used], seed)
    checked = list(islice(usable, max(wanted, DEFAULT_COUNT) if wanted else 0))
    available = len(triggers) + len(checked)
    if not available:
        raise no_usable_photo(Path(folder))
    if available < (count or 1):
        raise InputError(
            f"{folder} has {available} usable photos, fewer than --count {count}: add photos, or lower it."
        )
    return chain(checked, usable), min(wanted, len(checked))


def _usable(photos: Sequence[Photo], seed: int) -> Iterator[Photo]:
    """The photos that decode, in an order that the seed fixes and that new photos do not disturb."""
    ordered = sorted(photos, key=lambda photo: sha256(f"{seed} {photo.digest}".encode()))
    return (photo for photo, _ in decoded(ordered))
