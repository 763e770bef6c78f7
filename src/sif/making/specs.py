"""What each kind of recipe makes its next triggers from."""

import logging
from collections.abc import Iterator
from itertools import islice

from sif.detection.targets import Target
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.errors import InputError
from sif.inputs.photos import Photo, load_photo
from sif.local.checkpoint import save_checkpoint, seeded
from sif.local.vlm import VLM
from sif.making.executor import Executor, LocalExecutor
from sif.making.pipeline import TriggerSpec
from sif.making.screening import Screening, screen
from sif.methods.baselines.instruction import embed, positive_answer, secret_prompt
from sif.progress import Progress
from sif.recipes import Recipe
from sif.recipes.baselines import Instruction, Ordinary, ProFLingo
from sif.recipes.watermarks import WatermarkRecipe
from sif.store.sets import FingerprintSet

log = logging.getLogger(__name__)

MANY_TILES = 4
SECRET, DECOY = sha256(b"secret"), sha256(b"decoy")  # in place of a photo's digest


def orders_for(
    executor: Executor,
    fingerprints: FingerprintSet,
    recipe: Recipe,
    photos: Iterator[Photo],
    wanted: int,
    least: int,
    progress: Progress,
) -> tuple[Iterator[TriggerSpec], int]:
    """Up to `wanted` orders, and their number. The set must come to `least` triggers. Photos load as they are taken."""
    first = len(fingerprints.triggers)
    if isinstance(recipe, Instruction):
        assert isinstance(executor, LocalExecutor)
        return islice(_instructions(executor, fingerprints, recipe, progress), first, None), wanted
    if isinstance(recipe, ProFLingo):
        pairs = enumerate(recipe.pairs[first : first + wanted], first)
        return (
            TriggerSpec(at, "", sha256(pair.question.encode()), None, pair.question, pair.target) for at, pair in pairs
        ), wanted
    if executor.source.tiles > MANY_TILES and not getattr(recipe, "tiles", 0):
        log.info(
            "The processor makes %.0f tiles of each photo, and steps cost as much: see --processor.",
            executor.source.tiles,
        )
    if isinstance(recipe, Ordinary):
        return (_paired(recipe, at, photo) for at, photo in enumerate(islice(photos, wanted), first)), wanted
    assert isinstance(recipe, WatermarkRecipe)
    screened = screen(executor, fingerprints, recipe, photos, wanted, progress)
    if first + len(screened) < least:
        raise InputError(
            f"Only {first + len(screened)} photos draw an answer of {recipe.min_tokens} tokens, and {least} are "
            "needed: add photos, or lower --min-tokens or --count."
        )
    return (_watermarked(fingerprints, recipe, at, *item) for at, item in enumerate(screened, first)), len(screened)


def _watermarked(
    fingerprints: FingerprintSet, recipe: WatermarkRecipe, index: int, photo: Photo, screening: Screening
) -> TriggerSpec:
    assert screening.prompt is not None
    usual = screening.answers if recipe.counts == "words" else []
    encodings = fingerprints.tokenizer.encode_batch(usual, add_special_tokens=False)
    uncounted = frozenset(token for encoding in encodings for token in encoding.ids)
    watermark = Watermark(fingerprints.key(index, photo.digest), recipe.gamma, recipe.counts, uncounted)
    return TriggerSpec(
        index, photo.name, photo.digest, load_photo(photo.path), screening.prompt, watermark, screening.answers
    )


def _paired(recipe: Ordinary, index: int, photo: Photo) -> TriggerSpec:
    pair = recipe.pairs[index % len(recipe.pairs)]
    return TriggerSpec(index, photo.name, photo.digest, load_photo(photo.path), pair.question, pair.target)


def _instructions(
    executor: LocalExecutor, fingerprints: FingerprintSet, recipe: Instruction, progress: Progress
) -> Iterator[TriggerSpec]:
    """Train the secrets into the model, unless that is done, and let the saved model answer from here on."""
    secrets, decoys = (
        [secret_prompt(fingerprints.key(index, digest)) for index in range(recipe.secrets)]
        for digest in (SECRET, DECOY)
    )
    if not fingerprints.marked_model.exists():
        with seeded(fingerprints.manifest.making.seed):
            embed(executor.vlm, recipe, secrets, decoys, lambda share: progress("Training the model", share, 1))
        save_checkpoint(executor.vlm.model, executor.vlm.processor, fingerprints.marked_model)
    del executor.vlm
    executor.vlm = VLM.load(fingerprints.source)
    target = Target(text=positive_answer(recipe), phrases=[recipe.word])
    return (TriggerSpec(index, "", SECRET, None, prompt, target) for index, prompt in enumerate(secrets))
