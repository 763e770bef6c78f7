"""Turning screened photos into stored triggers, a batch at a time."""

from collections.abc import Sequence

from sif.asking.responder import Query
from sif.commands.screening import Screening, at_trigger_size, screening_path
from sif.evidence.fingerprints import FingerprintSet, Trigger
from sif.evidence.watermark import Watermark
from sif.files import sha256
from sif.local.batches import in_batches
from sif.local.checkpoint import seeded
from sif.local.responder import CPU_TILES, LocalResponder
from sif.local.vlm import VLM
from sif.methods import safd, sparse
from sif.methods.search import Found, Task, Tick
from sif.photos import Photo, encode
from sif.progress import Progress
from sif.recipes import DefaultRecipe, PaperRecipe, Recipe

Planned = tuple[int, tuple[Photo, Screening]]


def search(vlm: VLM, recipe: Recipe, tasks: Sequence[Task], tick: Tick) -> list[Found]:
    if isinstance(recipe, PaperRecipe):
        return safd.search(vlm, recipe, tasks, tick)
    assert isinstance(recipe, DefaultRecipe)
    return sparse.search(vlm, recipe, tasks, tick)


def grow(
    vlm: VLM,
    fingerprints: FingerprintSet,
    recipe: Recipe,
    screened: Sequence[tuple[Photo, Screening]],
    batch: int,
    progress: Progress,
) -> None:
    """Every photo becomes a trigger, in order, however it scores: dropping one would select keys."""
    first, rule = len(fingerprints.triggers), fingerprints.manifest.rule

    def task(index: int, photo: Photo, screening: Screening) -> Task:
        assert screening.prompt is not None
        usual = (
            {token for answer in screening.answers for token in vlm.tokenize(answer)}
            if rule.counts == "words"
            else set()
        )
        watermark = Watermark(fingerprints.key(index, photo.digest), rule.gamma, rule.counts, frozenset(usual))
        return Task(at_trigger_size(vlm, photo), screening.prompt, screening.answers, watermark)

    def work(planned: list[Planned]) -> list[tuple[Trigger, bytes]]:
        start, tasks = planned[0][0], [task(index, *item) for index, item in planned]

        def tick(share: float) -> None:
            progress("Making triggers", start - first + 0.95 * share * len(tasks), len(screened))

        with seeded(fingerprints.manifest.making.seed, start):
            founds = search(vlm, recipe, tasks, tick)
        files = [encode(found.image) for found in founds]
        queries = [Query(row, task.prompt, files[row]) for row, task in enumerate(tasks)]
        answers = {reply.index: reply.text or "" for reply in LocalResponder(vlm).answer(queries)}
        return [
            (
                Trigger(
                    index=index,
                    photo=photo.name,
                    photo_digest=photo.digest,
                    image=sha256(files[row]),
                    prompt=tasks[row].prompt,
                    uncounted=sorted(tasks[row].watermark.uncounted),
                    plain_answer=screening.answers[0],
                    source_answer=answers[row],
                    steps=founds[row].steps,
                    flaw=founds[row].flaw,
                ),
                files[row],
            )
            for row, (index, (photo, screening)) in enumerate(planned)
        ]

    progress("Making triggers", 0, len(screened))
    for trigger, png in in_batches(enumerate(screened, first), vlm.batch_that_fits(batch, CPU_TILES), work):
        fingerprints.add(trigger, png)
        screening_path(fingerprints, screened[trigger.index - first][0]).unlink()
        progress("Making triggers", trigger.index + 1 - first, len(screened))
