"""Growing a set: check the source, say what the work will take, and store each trigger as it is found."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, tee

from sif.detection.targets import Target
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.inputs.photos import encode, load_photo
from sif.making.estimate import Trial, rough_time, try_source
from sif.making.methods import METHODS, Spec
from sif.making.screening import at_trigger_size, screening_path
from sif.making.specs import Request
from sif.methods.base import SearchContext, SearchResult
from sif.recipes import Recipe
from sif.reporting.text import counted
from sif.store.sets import Trigger

log = logging.getLogger(__name__)

STAGE = "Making triggers"
MANY_TILES = 4


def grow(request: Request, recipe: Recipe) -> None:
    """Every spec becomes a trigger, in order, however it scores: dropping one would choose keys by their score."""
    fingerprints = request.fingerprints
    if recipe.most_triggers is None:  # it is made from photos
        request = _announced(request, recipe)
    specs, total = METHODS[type(recipe)].specs(request, recipe)
    sent, kept = tee(specs)
    job = partial(search, recipe, fingerprints.manifest.making.seed)
    request.progress(STAGE, 0, total)
    results = request.executor.map(job, sent, total, lambda done: request.progress(STAGE, done, total))
    for result, spec in zip(results, kept, strict=True):
        png = encode(result.image) if result.image else b""
        fingerprints.add(_record(spec, result, png), png)
        screening_path(fingerprints, spec.digest).unlink(missing_ok=True)


def search(recipe: Recipe, seed: int, context: SearchContext, specs: Iterator[Spec]) -> Iterator[SearchResult]:
    """The job that makes triggers, wherever the source is."""
    sized = (replace(spec, photo=at_trigger_size(context.vlm, spec.photo)) if spec.photo else spec for spec in specs)
    return METHODS[type(recipe)].search(context, recipe, seed, sized)


def _announced(request: Request, recipe: Recipe) -> Request:
    """Prove on the first photo that triggers can be made, and say where and roughly how fast."""
    executor = request.executor
    loaded = executor.loaded
    (photo,) = islice(request.photos, 1)
    job = partial(try_source, recipe, loaded.source.name)
    trial: Trial
    (trial,) = executor.map(job, [load_photo(photo.path)], 1, lambda _: None)
    time = rough_time(trial, recipe, request.wanted, loaded.batch, executor.processes)
    log.info("Making %s on %s takes roughly %s.", counted(request.wanted, "trigger"), loaded.device, time)
    if loaded.tiles > MANY_TILES and not recipe.tiles_in_a_step:
        log.info("The processor makes %.0f tiles of each photo, and steps cost as much: see --processor.", loaded.tiles)
    return replace(request, photos=chain([photo], request.photos))


def _record(spec: Spec, result: SearchResult, png: bytes) -> Trigger:
    return Trigger(
        index=spec.index,
        photo=spec.photo_name,
        photo_digest=spec.digest,
        image=sha256(png),
        prompt=result.prompt or spec.prompt,
        uncounted=sorted(spec.goal.uncounted) if isinstance(spec.goal, Watermark) else [],
        target=spec.goal if isinstance(spec.goal, Target) else None,
        plain_answer=spec.plain_answers[0],
        source_answer=result.answer,
        steps=result.steps,
        flaw=result.flaw,
    )
