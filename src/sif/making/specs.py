"""What each kind of recipe makes its next triggers from."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sif.detection.targets import Target
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.errors import InputError
from sif.inputs.photos import Photo, load_photo
from sif.local.checkpoint import save_checkpoint
from sif.local.seeding import seeded
from sif.local.vlm import VLM
from sif.making.executor import Executor, LocalExecutor
from sif.making.screening import Screening, screen
from sif.methods.base import TriggerSpec
from sif.methods.baselines.instruction import embed, positive_answer, secret_prompt
from sif.progress import Progress
from sif.recipes.baselines import Instruction, Ordinary, ProFLingo
from sif.recipes.watermarks import WatermarkRecipe
from sif.store.sets import FingerprintSet

# In place of a photo's digest.
SECRET = sha256(b"secret")
DECOY = sha256(b"decoy")

Specs = tuple[Iterator[TriggerSpec[Any]], int]  # with their number; photos load as they are taken


@dataclass(frozen=True)
class Request:
    """More triggers for a set."""

    executor: Executor
    fingerprints: FingerprintSet
    photos: Iterator[Photo]  # that are not triggers yet
    wanted: int  # new triggers, at most
    least: int  # that the set must come to
    progress: Progress

    @property
    def first(self) -> int:
        """The index of the first new trigger."""
        return len(self.fingerprints.triggers)


def watermarked_photos(request: Request, recipe: WatermarkRecipe) -> Specs:
    """Photos that the source describes at length, each with its own green list."""
    fingerprints = request.fingerprints
    screened = screen(request.executor, fingerprints, recipe, request.photos, request.wanted, request.progress)
    available = request.first + len(screened)
    if available < request.least:
        raise InputError(
            f"Only {available} photos draw an answer of {recipe.min_tokens} tokens, and {request.least} are "
            "needed: add photos, or lower --min-tokens or --count."
        )

    def spec(index: int, photo: Photo, screening: Screening) -> TriggerSpec[Watermark]:
        assert screening.prompt is not None
        usual = screening.answers if recipe.counts == "words" else []
        encodings = fingerprints.tokenizer.encode_batch(usual, add_special_tokens=False)
        uncounted = frozenset(token for encoding in encodings for token in encoding.ids)
        watermark = Watermark(fingerprints.key(index, photo.digest), recipe.gamma, recipe.counts, uncounted)
        image = load_photo(photo.path)
        return TriggerSpec(image, screening.prompt, watermark, screening.answers, index, photo.name, photo.digest)

    return (spec(index, *pair) for index, pair in enumerate(screened, request.first)), len(screened)


def paired_photos(request: Request, recipe: Ordinary) -> Specs:
    """Photos, with the recipe's questions and targets in turn."""

    def spec(index: int, photo: Photo) -> TriggerSpec[Target]:
        pair = recipe.pairs[index % len(recipe.pairs)]
        image = load_photo(photo.path)
        return TriggerSpec(image, pair.question, pair.target, index=index, photo_name=photo.name, digest=photo.digest)

    photos = islice(request.photos, request.wanted)
    return (spec(index, photo) for index, photo in enumerate(photos, request.first)), request.wanted


def questions(request: Request, recipe: ProFLingo) -> Specs:
    """The recipe's questions and targets, with no image."""
    specs = [
        TriggerSpec(None, pair.question, pair.target, index=index, digest=sha256(pair.question.encode()))
        for index, pair in enumerate(recipe.pairs)
    ]
    return islice(specs, request.first, request.first + request.wanted), request.wanted


def trained_secrets(request: Request, recipe: Instruction) -> Specs:
    """Train the secrets into the model, unless that is done, and let the saved model answer from here on."""
    executor = request.executor
    fingerprints = request.fingerprints
    assert isinstance(executor, LocalExecutor)
    secrets = [secret_prompt(fingerprints.key(index, SECRET)) for index in range(recipe.secrets)]
    decoys = [secret_prompt(fingerprints.key(index, DECOY)) for index in range(recipe.secrets)]
    if not fingerprints.marked_model.exists():
        with seeded(fingerprints.manifest.making.seed):
            embed(executor.vlm, recipe, secrets, decoys, lambda share: request.progress("Training the model", share, 1))
        save_checkpoint(executor.vlm.model, executor.vlm.processor, fingerprints.marked_model)
    del executor.vlm  # the saved model needs the memory
    executor.vlm = VLM.load(fingerprints.source)
    target = Target(text=positive_answer(recipe), phrases=[recipe.word])
    specs = [TriggerSpec(None, prompt, target, index=index, digest=SECRET) for index, prompt in enumerate(secrets)]
    return islice(specs, request.first, None), request.wanted
