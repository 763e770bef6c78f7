"""Turning orders into stored triggers, a batch at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from PIL import Image

from sif.detection.targets import Target
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.inputs.photos import encode
from sif.local.checkpoint import seeded
from sif.local.responder import LocalResponder
from sif.local.vlm import VLM
from sif.making.executor import Executor
from sif.making.screening import at_trigger_size, screening_path
from sif.methods import safd
from sif.methods.base import OnProgress, SearchResult, Task
from sif.methods.baselines import images, proflingo
from sif.methods.baselines.target_loss import Aim
from sif.methods.sparse import search as sparse
from sif.progress import Progress
from sif.recipes import Recipe
from sif.recipes.baselines import Baseline, Ordinary, ProFLingo
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe
from sif.responders.base import ANSWER_TOKENS, Query
from sif.store.sets import FingerprintSet, Trigger


@dataclass(frozen=True)
class TriggerSpec:
    """All that is needed to make one trigger. It holds that trigger's key, and no other."""

    index: int
    name: str  # of the photo; empty for a trigger of text alone
    digest: str
    photo: Image.Image | None
    prompt: str
    goal: Watermark | Target
    plain_answers: Sequence[str] = ("",)


def search(vlm: VLM, recipe: Recipe, orders: Sequence[TriggerSpec], on_progress: OnProgress) -> list[SearchResult]:
    tasks, aims = [], []
    for order in orders:
        photo = at_trigger_size(vlm, order.photo) if order.photo else None
        if isinstance(order.goal, Target):
            aims.append(Aim(photo, order.prompt, order.goal))
        elif photo:
            tasks.append(Task(photo, order.prompt, order.plain_answers, order.goal))
    match recipe:
        case DefaultRecipe():
            return sparse.search(vlm, recipe, tasks, on_progress)
        case PaperRecipe():
            return safd.search(vlm, recipe, tasks, on_progress)
        case Ordinary():
            return images.search(vlm, recipe, aims, on_progress)
        case ProFLingo():
            return proflingo.search(vlm, recipe, aims, on_progress)
    return [SearchResult(None, recipe.steps) for _ in orders]  # an instruction's work is in the weights


def fulfil(
    recipe: Recipe, seed: int, vlm: VLM, orders: list[TriggerSpec], on_progress: OnProgress
) -> list[tuple[Trigger, bytes]]:
    """Each order's record and image file."""
    with seeded(seed, orders[0].index):
        founds = search(vlm, recipe, orders, on_progress)
    max_tokens = recipe.max_tokens if isinstance(recipe, Baseline) else ANSWER_TOKENS
    queries = [
        Query(
            order.index,
            found.prompt or order.prompt,
            encode(found.image) if found.image else b"",
            max_tokens=max_tokens,
        )
        for order, found in zip(orders, founds, strict=True)
    ]
    answers = {reply.index: reply.text or "" for reply in LocalResponder(vlm, len(queries)).answer(queries)}
    return [
        (
            Trigger(
                index=order.index,
                photo=order.name,
                photo_digest=order.digest,
                image=sha256(query.image),
                prompt=query.prompt,
                uncounted=sorted(order.goal.uncounted) if isinstance(order.goal, Watermark) else [],
                target=order.goal if isinstance(order.goal, Target) else None,
                plain_answer=order.plain_answers[0],
                source_answer=answers[order.index],
                steps=found.steps,
                flaw=found.flaw,
            ),
            query.image,
        )
        for order, found, query in zip(orders, founds, queries, strict=True)
    ]


def grow(
    executor: Executor,
    fingerprints: FingerprintSet,
    recipe: Recipe,
    orders: Iterable[TriggerSpec],
    total: int,
    progress: Progress,
) -> None:
    """Every order becomes a trigger, in order, however it scores: dropping one would select keys."""
    job = partial(fulfil, recipe, fingerprints.manifest.making.seed)
    progress("Making triggers", 0, total)
    for trigger, png in executor.map(job, orders, total, lambda done: progress("Making triggers", done, total)):
        fingerprints.add(trigger, png)
        screening_path(fingerprints, trigger.photo_digest).unlink(missing_ok=True)
