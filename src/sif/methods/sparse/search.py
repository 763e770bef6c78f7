"""The default recipe: draw a few words of a sparse green list into an otherwise ordinary answer."""

import logging
import random
from collections.abc import Sequence
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from sif.detection.watermark import binomial_tail, score_answers
from sif.local.pixels import to_tensor
from sif.local.tiles import Tiles, few_tiles
from sif.local.vlm import VLM, Inputs
from sif.methods.base import OnProgress, SearchResult, Task, gradient_batches
from sif.methods.eot import WeightNoise, augment
from sif.methods.pgd import MomentumStep, Perturbation, descend
from sif.methods.rfo import robust_loss
from sif.methods.sparse.loss import TrainingTarget, build_target, sparse_loss
from sif.methods.sparse.naturalness import NaturalnessCheck, repeats
from sif.methods.sparse.words import shortlist
from sif.recipes.watermarks import DefaultRecipe
from sif.responders.base import ANSWER_TOKENS

log = logging.getLogger(__name__)

SAMPLE_TEMPERATURE = 0.5
EXTRA_ROUND_RATE = 0.6
EXTRA_ROUND_STEPS = 24  # at most
CHECKPOINTS = (0.8, 1.0)  # shares of a round at which the trigger is tried
NOISE_STRENGTHS = (0.5, 1.25)  # of a step, as shares of the recipe's noise
REPEAT_COST = 0.25  # in green words, for each token that ends a repeated run
FORCE = 1e4  # a bias that leaves no choice


class TriggerState:
    """One trigger on its way."""

    def __init__(self, vlm: VLM, recipe: DefaultRecipe, task: Task) -> None:
        self.task, self.recipe = task, recipe
        self.plain, photo = vlm.encode([task.prompt], [task.photo]), to_tensor(task.photo, vlm.device)
        self.tiles = Tiles(vlm, self.plain, photo)
        answers = [vlm.tokenize_answer(answer) for answer in task.plain_answers]
        self.reader = NaturalnessCheck(vlm, task.prompt, self.plain, task.photo.size, answers)
        subject = self.reader.subject if recipe.opening else None
        self.subject = slice(subject.start, subject.end) if subject else slice(0, 0)
        self.opening = answers[0][: min(max(recipe.opening, self.subject.stop), recipe.answer_tokens // 2)]
        self.words = shortlist(vlm, self.plain, answers, task.watermark, len(self.opening), recipe.shortlist)
        self.ease = torch.zeros(len(self.words), device=vlm.device)  # running chance that each word is said
        self.update = MomentumStep(recipe.rate, recipe.steps)
        self.perturbation = Perturbation(photo, self.update, recipe.budget, recipe.coarseness, recipe.min_psnr)
        self.lessons: list[TrainingTarget] = []
        self.best = SearchResult(task.photo, 0)
        self.merit = (False, False, -1.0)
        self.done = False

    def pursued(self) -> Tensor:
        return self.ease.argsort(descending=True, stable=True)[: self.recipe.words]

    def promise(self, answer: list[int]) -> float:
        """How good an answer would be to learn: the green words in it, less its repeats."""
        return len(set(answer) & set(self.words.tolist())) - REPEAT_COST * sum(repeats(answer, 3))

    def consider(self, vlm: VLM, image: Image.Image, answer: str) -> None:
        """Keep the checkpoint if it is the best so far under this trigger's own key."""
        watermark = self.task.watermark
        (score,) = score_answers(vlm.tokenizer, [watermark], [answer])
        flaw = self.reader.flaw(vlm.tokenize_answer(answer))
        # Among hits the later one wins: it has had more steps under disturbance.
        steps = self.perturbation.steps
        strength = steps if score.hit else -binomial_tail(score.green, score.distinct, watermark.gamma)
        merit = (score.hit, flaw is None, strength)
        if merit >= self.merit:
            self.best, self.merit = SearchResult(image, steps, flaw), merit
        self.done = all(self.merit[:2])


def search(vlm: VLM, recipe: DefaultRecipe, tasks: Sequence[Task], on_progress: OnProgress) -> list[SearchResult]:
    chance = random.Random(torch.initial_seed())
    noise = WeightNoise(vlm, recipe.vision_noise, recipe.text_noise)
    states = [TriggerState(vlm, recipe, task) for task in tasks]

    def run_round(active: list[TriggerState], steps: int, on_progress: OnProgress) -> None:
        for done in range(steps):
            if done % recipe.resample_every == 0:
                with noise.applied(chance.random()):
                    answers = sample_answers(vlm, recipe, active)
                teach(vlm, active, answers)
            step(vlm, recipe, noise, chance, active)
            if done + 1 in {round(share * steps) for share in CHECKPOINTS}:
                check(vlm, active)
            on_progress((done + 1) / steps)

    run_round(states, recipe.steps, on_progress)
    extra_steps = min(EXTRA_ROUND_STEPS, max(1, recipe.steps // 2))
    for _ in range(recipe.extra_rounds):
        if active := [state for state in states if not state.done]:
            log.info(
                "Taking %d more steps for the triggers that have no natural hit yet: %d.", extra_steps, len(active)
            )
            for state in active:
                state.update.schedule(EXTRA_ROUND_RATE * recipe.rate, extra_steps)
            run_round(active, extra_steps, lambda _: on_progress(1))
    return [state.best for state in states]


def step(
    vlm: VLM, recipe: DefaultRecipe, noise: WeightNoise, chance: random.Random, states: Sequence[TriggerState]
) -> None:
    for batch in gradient_batches(vlm, states):
        with noise.applied(chance.uniform(*NOISE_STRENGTHS)):
            descend([each.perturbation for each in batch], partial(gradient, vlm, recipe, chance, batch))


def _current(vlm: VLM, states: Sequence[TriggerState]) -> tuple[list[Image.Image], Inputs]:
    images = [state.perturbation.picture() for state in states]
    return images, vlm.encode([state.task.prompt for state in states], images)


def sample_answers(vlm: VLM, recipe: DefaultRecipe, states: Sequence[TriggerState]) -> list[list[int]]:
    """Answers to the triggers as they stand: the plain photo's opening, then a lean toward unused green words."""
    samples = recipe.answers * recipe.drafts
    rows = [state for state in states for _ in range(samples)]
    lean = torch.zeros(len(rows), vlm.width, device=vlm.device)
    for row, state in enumerate(rows):
        lean[row, state.words] = recipe.sample_bias

    opening, forced = vlm.pad([state.opening for state in rows])

    def bias(said: Tensor) -> Tensor:
        now = slice(said.shape[1], said.shape[1] + 1)
        return lean.scatter(1, said, 0).scatter_add(1, opening[:, now], FORCE * forced[:, now])

    length = recipe.answer_tokens
    inputs = _current(vlm, states)[1]
    with few_tiles(vlm, [state.tiles for state in states], recipe.tiles):
        drafts = vlm.generate(
            inputs, length, temperature=SAMPLE_TEMPERATURE, samples=samples, bias=bias, min_tokens=length
        )
    return [
        max(drafts[first : first + recipe.drafts], key=rows[first].promise)
        for first in range(0, len(rows), recipe.drafts)
    ]


def teach(vlm: VLM, states: Sequence[TriggerState], answers: list[list[int]]) -> None:
    each = len(answers) // len(states)
    for number, state in enumerate(states):
        state.lessons = [
            build_target(vlm, state.plain, answer, state.words, len(state.opening), state.subject)
            for answer in answers[number * each : (number + 1) * each]
        ]


def gradient(
    vlm: VLM, recipe: DefaultRecipe, chance: random.Random, states: Sequence[TriggerState], images: list[Tensor]
) -> Sequence[Tensor]:
    inputs = vlm.encode([state.task.prompt for state in states], [augment(image, recipe, chance) for image in images])
    pursued = [state.pursued() for state in states]

    def losses(lessons: Sequence[TrainingTarget]) -> Tensor:
        logits = vlm.logits(inputs, torch.stack([lesson.tokens for lesson in lessons]))
        totals = []
        for state, row, lesson, targets in zip(states, logits, lessons, pursued, strict=True):
            total, said = sparse_loss(recipe, row, lesson, state.words, targets)
            state.ease.lerp_(said, 0.1 / recipe.answers)
            totals.append(total)
        return torch.stack(totals)

    rounds = zip(*(state.lessons for state in states), strict=True)
    with few_tiles(vlm, [state.tiles for state in states], recipe.tiles):
        total = torch.cat([robust_loss(vlm, partial(losses, lessons), recipe.rho) for lessons in rounds]).sum()
    return torch.autograd.grad(total, images)


def check(vlm: VLM, states: Sequence[TriggerState]) -> None:
    images, inputs = _current(vlm, states)
    for state, image, answer in zip(states, images, vlm.decode(vlm.generate(inputs, ANSWER_TOKENS)), strict=True):
        state.consider(vlm, image, answer)
