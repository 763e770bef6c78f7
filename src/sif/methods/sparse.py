"""The default recipe: draw a few words of a sparse green list into an otherwise ordinary answer."""

import logging
import random
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from sif.asking.responder import ANSWER_TOKENS
from sif.evidence.watermark import binomial_tail, score_answers
from sif.local.pixels import to_image, to_tensor
from sif.local.vlm import VLM, Inputs
from sif.methods.disturb import WeightNoise, uploaded
from sif.methods.natural import Reader
from sif.methods.pgd import MomentumStep, Perturbation, descend
from sif.methods.rfo import robust_loss
from sif.methods.search import Found, Task, Tick, gradient_batches
from sif.methods.sparse_loss import Lesson, lesson_loss, prepare_lesson
from sif.methods.words import shortlist
from sif.recipes import DefaultRecipe

log = logging.getLogger(__name__)

SAMPLE_TEMPERATURE = 0.5
EXTRA_ROUND_RATE = 0.6
CHECKPOINTS = (0.8, 1.0)  # shares of a round at which the trigger is tried
FORCE = 1e4  # a bias that leaves no choice


class Pursuit:
    """One trigger on its way."""

    def __init__(self, vlm: VLM, recipe: DefaultRecipe, task: Task) -> None:
        self.task, self.recipe = task, recipe
        self.plain = vlm.encode([task.prompt], [task.photo])
        answers = [vlm.tokenize_answer(answer) for answer in task.plain_answers]
        self.opening = answers[0][: min(recipe.opening, recipe.answer_tokens // 2)]
        self.words = shortlist(vlm, self.plain, answers, task.watermark, len(self.opening), recipe.shortlist)
        self.ease = torch.zeros(len(self.words), device=vlm.device)  # running chance that each word is said
        self.reader = Reader(vlm, task.prompt, self.plain, task.photo.size, answers[1:])
        self.update = MomentumStep(recipe.rate, recipe.steps)
        self.perturbation = Perturbation(
            to_tensor(task.photo), self.update, recipe.budget, recipe.coarseness, recipe.min_psnr
        )
        self.lessons: list[Lesson] = []
        self.best = Found(task.photo, 0)
        self.merit = (False, False, -1.0)
        self.done = False

    def pursued(self) -> Tensor:
        return self.ease.argsort(descending=True, stable=True)[: self.recipe.words]

    def consider(self, vlm: VLM, image: Image.Image, answer: str) -> None:
        """Keep the checkpoint if it is the best so far under this trigger's own key."""
        watermark = self.task.watermark
        (score,) = score_answers(vlm.tokenizer, [watermark], [answer])
        flaw = self.reader.flaw(vlm.tokenize_answer(answer))
        # Among hits the later one wins: it has had more steps under disturbance.
        strength = self.update.count if score.hit else -binomial_tail(score.green, score.distinct, watermark.gamma)
        merit = (score.hit, flaw is None, strength)
        if merit >= self.merit:
            self.best, self.merit = Found(image, self.update.count, flaw), merit
        self.done = all(self.merit[:2])


def search(vlm: VLM, recipe: DefaultRecipe, tasks: Sequence[Task], tick: Tick) -> list[Found]:
    chance = random.Random(torch.initial_seed())
    noise = WeightNoise(vlm, recipe.vision_noise, recipe.text_noise)
    pursuits = [Pursuit(vlm, recipe, task) for task in tasks]

    def run_round(active: list[Pursuit], steps: int, tick: Tick) -> None:
        for step in range(steps):
            if step % recipe.resample_every == 0:
                with noise.applied() if chance.random() < 0.5 else nullcontext():
                    answers = sample_answers(vlm, recipe, active)
                teach(vlm, active, answers)
            for batch in gradient_batches(vlm, active):
                with noise.applied():
                    descend([each.perturbation for each in batch], partial(gradient, vlm, recipe, chance, batch))
            if step + 1 in {round(share * steps) for share in CHECKPOINTS}:
                check(vlm, active)
            tick((step + 1) / steps)

    run_round(pursuits, recipe.steps, tick)
    extra_steps = max(1, recipe.steps // 2)
    for _ in range(recipe.extra_rounds):
        if active := [pursuit for pursuit in pursuits if not pursuit.done]:
            log.info(
                "Taking %d more steps for the triggers that have no natural hit yet: %d.", extra_steps, len(active)
            )
            for pursuit in active:
                pursuit.update.schedule(EXTRA_ROUND_RATE * recipe.rate, extra_steps)
            run_round(active, extra_steps, lambda _: tick(1))
    return [pursuit.best for pursuit in pursuits]


def _current(vlm: VLM, pursuits: Sequence[Pursuit]) -> tuple[list[Image.Image], Inputs]:
    images = [to_image(pursuit.perturbation.image()) for pursuit in pursuits]
    return images, vlm.encode([pursuit.task.prompt for pursuit in pursuits], images)


def sample_answers(vlm: VLM, recipe: DefaultRecipe, pursuits: Sequence[Pursuit]) -> list[list[int]]:
    """Answers to the triggers as they stand: the plain photo's opening, then a lean toward unused green words."""
    rows = [pursuit for pursuit in pursuits for _ in range(recipe.answers)]
    lean = torch.zeros(len(rows), vlm.width, device=vlm.device)
    for row, pursuit in enumerate(rows):
        lean[row, pursuit.words] = recipe.sample_bias

    def bias(said: Tensor) -> Tensor:
        biases = lean.scatter(1, said, 0)
        for row, pursuit in enumerate(rows):
            biases[row, pursuit.opening[said.shape[1] : said.shape[1] + 1]] = FORCE
        return biases

    length = recipe.answer_tokens
    inputs = _current(vlm, pursuits)[1]
    return vlm.generate(
        inputs, length, temperature=SAMPLE_TEMPERATURE, samples=recipe.answers, bias=bias, min_tokens=length
    )


def teach(vlm: VLM, pursuits: Sequence[Pursuit], answers: list[list[int]]) -> None:
    each = len(answers) // len(pursuits)
    for number, pursuit in enumerate(pursuits):
        pursuit.lessons = [
            prepare_lesson(vlm, pursuit.plain, answer, pursuit.words, len(pursuit.opening))
            for answer in answers[number * each : (number + 1) * each]
        ]


def gradient(
    vlm: VLM, recipe: DefaultRecipe, chance: random.Random, pursuits: Sequence[Pursuit], images: list[Tensor]
) -> Sequence[Tensor]:
    inputs = vlm.encode(
        [pursuit.task.prompt for pursuit in pursuits], [uploaded(image, recipe, chance) for image in images]
    )
    pursued = [pursuit.pursued() for pursuit in pursuits]

    def losses(lessons: Sequence[Lesson]) -> Tensor:
        logits = vlm.logits(inputs, vlm.pad([lesson.tokens for lesson in lessons])[0])
        totals = []
        for pursuit, row, lesson, targets in zip(pursuits, logits, lessons, pursued, strict=True):
            total, said = lesson_loss(recipe, row, lesson, pursuit.words, targets)
            pursuit.ease.lerp_(said, 0.1 / recipe.answers)
            totals.append(total)
        return torch.stack(totals)

    rounds = zip(*(pursuit.lessons for pursuit in pursuits), strict=True)
    total = torch.cat([robust_loss(vlm, partial(losses, lessons), recipe.rho) for lessons in rounds]).sum()
    return torch.autograd.grad(total, images)


def check(vlm: VLM, pursuits: Sequence[Pursuit]) -> None:
    images, inputs = _current(vlm, pursuits)
    for pursuit, image, answer in zip(pursuits, images, vlm.decode(vlm.generate(inputs, ANSWER_TOKENS)), strict=True):
        pursuit.consider(vlm, image, answer)
