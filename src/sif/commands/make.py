"""Make a set of triggers for a model, or resume or grow one."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.commands.calibrate import add_control
from sif.commands.questioning import is_url, open_responder
from sif.commands.starting import check_out, load_and_open, refuse_change, terms_asked_for
from sif.commands.summary import Made, summarise
from sif.errors import InputError, require_extra
from sif.evidence.fingerprints import (
    MANIFEST,
    MAX_TRIGGERS,
    FingerprintSet,
    matching_key,
)
from sif.evidence.keys import read_key
from sif.files import StrPath, locked, sha256
from sif.photos import Photo, UnusablePhotoError, find_photos, load_photo, no_usable_photo
from sif.progress import Progress, silent
from sif.prompts import read_prompts
from sif.recipes import build_recipe

if TYPE_CHECKING:
    from sif.local.vlm import VLM

log = logging.getLogger(__name__)

DEFAULT_COUNT = 200
BATCH = 8
MANY_TILES = 4


def make(
    model: StrPath,
    photos: StrPath,
    out: StrPath,
    *,
    count: int | None = None,
    recipe: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    key: StrPath | None = None,
    prompts: StrPath | None = None,
    min_tokens: int | None = None,
    controls: Sequence[StrPath] = (),
    settings: Mapping[str, Any] | None = None,
    processor: Mapping[str, Any] | None = None,
    batch: int = BATCH,
    progress: Progress = silent,
) -> Made:
    """Turn photos into triggers for `model`, by default one for each usable photo, up to 200.

    For a set that exists, what is not given is taken from the set, and what is given must agree with it.
    """
    require_extra("local", "sif make")
    folder, model = Path(out), os.fspath(model)
    control_names = [os.fspath(name) for name in ([controls] if isinstance(controls, str | os.PathLike) else controls)]
    given = dict(settings or {}) | {
        name: value for name, value in [("steps", steps), ("min_tokens", min_tokens)] if value is not None
    }
    if not (1 <= (DEFAULT_COUNT if count is None else count) <= MAX_TRIGGERS and batch >= 1):
        raise InputError(f"--count must be from 1 to {MAX_TRIGGERS:,}, and --batch at least 1.")
    if any(map(is_url, [model, *control_names])):
        raise InputError("sif make needs local models: add a control that is a server with `sif calibrate`.")
    master_key = None if key is None else read_key(Path(key))
    pool = None if prompts is None else read_prompts(Path(prompts))
    found = find_photos(Path(photos))
    check_out(folder)

    with locked(folder, f"Another `sif make` is working on {folder}: wait for it to end."):
        stored = FingerprintSet.open(folder, may_be_empty=True) if (folder / MANIFEST).exists() else None
        if stored:
            matching_key(folder, master_key)
        triggers = stored.triggers if stored else []
        making = terms_asked_for(
            stored.manifest.making if stored and triggers else None, model, recipe, given, seed, pool
        )
        if stored and triggers:
            refuse_change(stored, making.model_copy(update={"source": stored.manifest.making.source}))
        used = {trigger.photo_digest for trigger in triggers}
        wanted = max(0, (count or DEFAULT_COUNT) - len(triggers))
        usable = _usable([photo for photo in found if photo.digest not in used], making.seed)
        checked = list(islice(usable, max(wanted, DEFAULT_COUNT) if wanted else 0))
        _check_enough(Path(photos), len(triggers) + len(checked), count)

        fingerprints, vlm = load_and_open(folder, stored, making, processor, master_key, control_names)
        _add_triggers(vlm, fingerprints, chain(checked, usable), min(wanted, len(checked)), count, batch, progress)
        del vlm  # a control needs the memory
        for name in control_names:
            overrides = fingerprints.manifest.making.source.settings
            add_control(fingerprints, *open_responder(name, None, overrides, None, known_only=True), progress)
        return summarise(fingerprints)


def _usable(photos: Sequence[Photo], seed: int) -> Iterator[Photo]:
    """The photos that decode, in an order that the seed fixes and that new photos do not disturb."""
    for photo in sorted(photos, key=lambda photo: sha256(f"{seed} {photo.digest}".encode())):
        try:
            load_photo(photo.path)
        except UnusablePhotoError as error:
            log.warning("Skipped %s: %s.", photo.name, error)
        else:
            yield photo


def _check_enough(photos: Path, available: int, count: int | None) -> None:
    if not available:
        raise no_usable_photo(photos)
    if available < (count or 1):
        raise InputError(
            f"{photos} has {available} usable photos, fewer than --count {count}: add photos, or lower it."
        )


def _add_triggers(
    vlm: "VLM",
    fingerprints: FingerprintSet,
    photos: Iterator[Photo],
    wanted: int,
    count: int | None,
    batch: int,
    progress: Progress,
) -> None:
    from sif.commands.growing import grow
    from sif.commands.screening import screen

    if not wanted:
        return
    recipe = build_recipe(fingerprints.manifest.making.recipe, fingerprints.manifest.making.settings)
    if vlm.tiles > MANY_TILES:
        log.info("The processor makes %.0f tiles of each photo, and steps cost as much: see --processor.", vlm.tiles)
    screened = screen(vlm, fingerprints, recipe, photos, wanted, batch, progress)
    available = len(fingerprints.triggers) + len(screened)
    if available < (count or 1):
        raise InputError(
            f"Only {available} photos draw an answer of {recipe.min_tokens} tokens, and {count or 1} are needed: "
            "add photos, or lower --min-tokens or --count."
        )
    grow(vlm, fingerprints, recipe, screened, batch, progress)
