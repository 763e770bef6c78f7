"""Choosing photos and prompts. All of it happens before a trigger's key is drawn."""

import logging
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from PIL import Image

from sif.digests import sha256
from sif.inputs.photos import Photo, load_photo, resized
from sif.local.seeding import seeded
from sif.local.vlm import VLM
from sif.making.executor import Executor, each_batch
from sif.methods.base import OnProgress
from sif.progress import Progress
from sif.recipes.watermarks import WatermarkRecipe
from sif.records import Record
from sif.responders.base import ANSWER_TOKENS
from sif.store.sets import FingerprintSet

log = logging.getLogger(__name__)

STAGE = "Reading the photos"
PROMPT_TRIES = 3
USUAL_TEMPERATURE = 0.7


class Screening(Record):
    """What the source says of a plain photo."""

    prompt: str | None  # None: no prompt drew a long enough answer
    answers: list[str]  # to the plain photo: greedy, then sampled


def at_trigger_size(vlm: VLM, photo: Image.Image) -> Image.Image:
    """The photo at the size that the model takes unchanged."""
    return resized(photo, vlm.trigger_size(photo.size))


def screening_path(fingerprints: FingerprintSet, photo_digest: str) -> Path:
    """Where a photo's screening is kept until it has become a trigger."""
    name = sha256((fingerprints.manifest.id + photo_digest).encode())[:24]
    return fingerprints.folder / "screened" / f"{name}.json"


def screen(
    executor: Executor,
    fingerprints: FingerprintSet,
    recipe: WatermarkRecipe,
    photos: Iterator[Photo],
    wanted: int,
    progress: Progress,
) -> list[tuple[Photo, Screening]]:
    """The first `wanted` photos that the source describes at length. Results are stored, so a rerun skips the work."""
    making = fingerprints.manifest.making
    job = partial(each_batch, partial(screen_batch, recipe, making.prompts, making.seed))
    capacity = executor.processes * executor.loaded.batch
    passed: list[tuple[Photo, Screening]] = []
    while some := list(islice(photos, min(capacity, wanted - len(passed)))):
        progress(STAGE, len(passed), wanted)
        new = [photo for photo in some if not screening_path(fingerprints, photo.digest).exists()]
        loaded = ((photo.digest, load_photo(photo.path)) for photo in new)
        for photo, screening in zip(new, executor.map(job, loaded, len(new), lambda _: None), strict=True):
            screening.save(screening_path(fingerprints, photo.digest))
        for photo in some:
            screening = Screening.load(screening_path(fingerprints, photo.digest))
            if screening.prompt is None:
                log.warning("Skipped %s: the model's answers to it are under %d tokens.", photo.name, recipe.min_tokens)
            else:
                passed.append((photo, screening))
    progress(STAGE, wanted, wanted)
    return passed


def screen_batch(
    recipe: WatermarkRecipe,
    prompts: Sequence[str],
    seed: int,
    vlm: VLM,
    photos: list[tuple[str, Image.Image]],
    _: OnProgress,
) -> list[Screening]:
    """Each photo comes with its digest."""
    tries = [random.Random(f"{seed} {digest}").sample(prompts, min(PROMPT_TRIES, len(prompts))) for digest, _ in photos]
    with seeded(seed, photos[0][0]):
        return _screen(vlm, recipe, [at_trigger_size(vlm, photo) for _, photo in photos], tries)


def _screen(vlm: VLM, recipe: WatermarkRecipe, images: list[Image.Image], tries: list[list[str]]) -> list[Screening]:
    chosen: dict[int, str] = {}
    answers: list[list[str]] = [[] for _ in images]
    for attempt in range(len(tries[0])):
        if rows := [row for row in range(len(images)) if row not in chosen]:
            inputs = vlm.encode([tries[row][attempt] for row in rows], [images[row] for row in rows])
            for row, answer in zip(rows, vlm.generate(inputs, max(ANSWER_TOKENS, recipe.min_tokens)), strict=True):
                if len(answer) >= recipe.min_tokens:
                    chosen[row] = tries[row][attempt]
                    answers[row] = vlm.decode([answer])
    if chosen and (samples := recipe.usual_answers):
        inputs = vlm.encode(list(chosen.values()), [images[row] for row in chosen])
        sampled = iter(vlm.decode(vlm.generate(inputs, ANSWER_TOKENS, temperature=USUAL_TEMPERATURE, samples=samples)))
        for row in chosen:
            answers[row] += islice(sampled, samples)
    return [Screening(prompt=chosen.get(row), answers=answers[row]) for row in range(len(images))]
