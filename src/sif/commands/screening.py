"""Choosing photos and prompts. All of it happens before a trigger's key is drawn."""

import logging
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from sif.asking.responder import ANSWER_TOKENS
from sif.evidence.fingerprints import FingerprintSet
from sif.files import Record, sha256
from sif.local.batches import in_batches
from sif.local.checkpoint import seeded
from sif.local.responder import CPU_TILES
from sif.local.vlm import VLM
from sif.photos import Photo, load_photo, resized
from sif.progress import Progress
from sif.recipes import Recipe

log = logging.getLogger(__name__)

PROMPT_TRIES = 3
USUAL_TEMPERATURE = 0.7


class Screening(Record):
    prompt: str | None  # None: no prompt drew a long enough answer
    answers: list[str]  # to the plain photo: greedy, then sampled


def at_trigger_size(vlm: VLM, photo: Photo) -> Image.Image:
    image = load_photo(photo.path)
    return resized(image, vlm.trigger_size(image.size))


def screening_path(fingerprints: FingerprintSet, photo: Photo) -> Path:
    return fingerprints.folder / "screened" / f"{sha256((fingerprints.manifest.id + photo.digest).encode())[:24]}.json"


def screen(
    vlm: VLM,
    fingerprints: FingerprintSet,
    recipe: Recipe,
    photos: Iterator[Photo],
    wanted: int,
    batch: int,
    progress: Progress,
) -> list[tuple[Photo, Screening]]:
    """The first `wanted` photos that the source describes at length. Results are stored, so a rerun skips the work."""
    making = fingerprints.manifest.making

    def work(photos: list[Photo]) -> list[Photo]:
        with seeded(making.seed, photos[0].digest):
            for photo, screening in zip(photos, _screen(vlm, recipe, photos, making.prompts, making.seed), strict=True):
                screening.save(screening_path(fingerprints, photo))
        return photos

    passed: list[tuple[Photo, Screening]] = []
    while some := list(islice(photos, min(batch, wanted - len(passed)))):
        progress("Reading the photos", len(passed), wanted)
        new = [photo for photo in some if not screening_path(fingerprints, photo).exists()]
        list(in_batches(new, vlm.batch_that_fits(batch, CPU_TILES), work))
        for photo in some:
            screening = Screening.load(screening_path(fingerprints, photo))
            if screening.prompt is None:
                log.warning("Skipped %s: the model's answers to it are under %d tokens.", photo.name, recipe.min_tokens)
            else:
                passed.append((photo, screening))
    progress("Reading the photos", len(passed), len(passed))
    return passed


def _screen(vlm: VLM, recipe: Recipe, photos: Sequence[Photo], prompts: Sequence[str], seed: int) -> list[Screening]:
    images = [at_trigger_size(vlm, photo) for photo in photos]
    tries = [
        random.Random(f"{seed} {photo.digest}").sample(prompts, min(PROMPT_TRIES, len(prompts))) for photo in photos
    ]
    chosen: dict[int, str] = {}
    answers: list[list[str]] = [[] for _ in photos]
    for attempt in range(len(tries[0])):
        if rows := [row for row in range(len(photos)) if row not in chosen]:
            inputs = vlm.encode([tries[row][attempt] for row in rows], [images[row] for row in rows])
            for row, answer in zip(rows, vlm.generate(inputs, max(ANSWER_TOKENS, recipe.min_tokens)), strict=True):
                if len(answer) >= recipe.min_tokens:
                    chosen[row], answers[row] = tries[row][attempt], vlm.decode([answer])
    if chosen and (samples := recipe.usual_answers):
        inputs = vlm.encode(list(chosen.values()), [images[row] for row in chosen])
        sampled = iter(vlm.decode(vlm.generate(inputs, ANSWER_TOKENS, temperature=USUAL_TEMPERATURE, samples=samples)))
        for row in chosen:
            answers[row] += islice(sampled, samples)
    return [Screening(prompt=chosen.get(row), answers=answers[row]) for row in range(len(photos))]
