"""Make a set of triggers for a model, or resume or grow one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sif.errors import InputError, require_extra
from sif.files import StrPath, locked
from sif.inputs.pairs import read_pairs
from sif.inputs.prompts import read_prompts
from sif.making.config import ExecutorConfig
from sif.making.resume import Terms, check_out, open_set, recipe_of, refuse_change
from sif.making.summary import Made, summarise
from sif.making.supply import supply
from sif.progress import Progress, silent
from sif.store.keys import read_key
from sif.store.sets import MANIFEST, MAX_TRIGGERS, FingerprintSet, matching_key
from sif.verification.suspect import is_url


def make(
    model: StrPath,
    photos: StrPath | None,
    out: StrPath,
    *,
    count: int | None = None,
    recipe: str | None = None,
    effort: str | None = None,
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
    batch: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    gpus: int = 1,
    progress: Progress = silent,
) -> Made:
    """Turn photos into triggers for `model`, by default one for each usable photo, up to 200.

    `base` is the model that it was tuned from, or "none"; by default its card or its adapter's settings say.
    Triggers are steered away from it, and from the models in `against`.
    `effort` is "low", "normal" or "high"; by default "high" on a CUDA GPU and "normal" elsewhere.

    For a set that exists, what is not given is taken from the set, and what is given must agree with it.
    """
    require_extra("local", "sif make")
    folder = Path(out)
    source = os.fspath(model)
    config = ExecutorConfig(batch, workers, ray, gpus)
    base_name = None if base is None else os.fspath(base)
    against_names = _names(against)
    control_names = _names(controls)
    if count is not None and not 1 <= count <= MAX_TRIGGERS:
        raise InputError(f"--count must be from 1 to {MAX_TRIGGERS:,}.")
    if any(map(is_url, [source, base_name or "", *against_names, *control_names])):
        raise InputError("sif make needs local models: add a control that is a server with `sif calibrate`.")
    options = {"steps": steps, "min_tokens": min_tokens, "pairs": None if pairs is None else read_pairs(Path(pairs))}
    given = dict(settings or {}) | {name: value for name, value in options.items() if value is not None}
    terms = Terms(source, recipe, effort, given, seed, None if prompts is None else read_prompts(Path(prompts)), count)
    master_key = None if key is None else read_key(Path(key))
    check_out(folder)

    with locked(folder, f"Another `sif make` is working on {folder}: wait for it to end."):
        stored = FingerprintSet.open(folder, may_be_empty=True) if (folder / MANIFEST).exists() else None
        if stored:
            matching_key(folder, master_key)
        begun = stored if stored and stored.is_begun else None
        making = terms.making(begun.manifest.making if begun else None)
        if begun:
            refuse_change(begun, making.model_copy(update={"source": begun.manifest.making.source}))
        chosen = recipe_of(making)
        if config.uses_ray and not chosen.uses_workers:
            raise InputError(f"The {chosen.name} recipe trains one model: leave out --workers and --ray.")
        unused, wanted = supply(chosen, photos, stored, making.seed, count)

        # Only now torch, which takes seconds to import.
        from sif.making.executor import Models
        from sif.making.pipeline import grow
        from sif.making.relatives import ask_controls, check_controls, with_relatives, with_stored_relatives
        from sif.making.specs import Request

        overrides = processor or (begun.made_for.settings if begun else None)
        if begun:
            making = with_stored_relatives(making, begun, base_name, against_names)
        elif chosen.has_bound:  # a baseline accuses no one
            making = with_relatives(making, base_name, against_names, overrides)
        check_controls(making, control_names, overrides)

        rivals = [relative.name for relative in making.relatives] if wanted and chosen.steers_against else []
        with config.executor(Models(source, overrides, rivals)) as executor:
            if executor.loaded.has_cuda and not begun:
                making = making.model_copy(update={"settings": terms.on_cuda().making(None).settings})
            fingerprints = open_set(folder, stored, making, executor.loaded, master_key)
            if wanted:
                grow(Request(executor, fingerprints, unused, wanted, count or 1, progress), recipe_of(making))
        del executor  # a control needs the memory
        ask_controls(fingerprints, making, control_names, progress)
        return summarise(fingerprints)


def _names(models: Sequence[StrPath]) -> list[str]:
    return [os.fspath(name) for name in ([models] if isinstance(models, str | os.PathLike) else models)]
