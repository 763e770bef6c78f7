"""The default recipe: draw a few words of a sparse green list into an otherwise ordinary answer."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from sif.detection.watermark import Watermark
from sif.local.seeding import seeded
from sif.local.tiles import few_tiles
from sif.local.vlm import Inputs
from sif.methods.base import OnProgress, SearchContext, SearchResult, TriggerSpec
from sif.methods.eot import Disturbances, augment
from sif.methods.pgd import coarsened, optimise
from sif.methods.rfo import robust_loss
from sif.methods.sparse.loss import TrainingTarget, build_target, sparse_loss
from sif.methods.sparse.rivals import Rival, against_loss, recorded_tower
from sif.methods.sparse.state import TriggerState
from sif.recipes.watermarks import DefaultRecipe
from sif.responders.base import ANSWER_TOKENS

SAMPLE_TEMPERATURE = 0.5
PROBES = 3  # unguided answers for each trigger, decoded beside its drafts
NOISE_STRENGTHS = (0.5, 1.25)  # of a step, as shares of the recipe's noise
EMIT_SMOOTHING = 0.1  # the weight of one step in a word's running mean
FORCE = 1e4  # a bias that leaves no choice
MOST_SHARE = 0.95  # of a trigger, that counts as done before it is


def search(
    context: SearchContext, recipe: DefaultRecipe, seed: int, specs: Iterable[TriggerSpec[Watermark]]
) -> Iterator[SearchResult]:
    """Make the triggers, and yield them in order. One that is done gives its place in the batch to the next."""
    trainer = Trainer(context, recipe)
    specs = iter(specs)
    begun: deque[TriggerState] = deque()
    spent: list[int] = []  # steps, by each trigger that has been yielded

    def report(_: float = 0) -> None:
        finished = [*spent, *(state.steps for state in begun if state.done)]
        usual = fmean([recipe.usual_steps, *finished])
        under_way = sum(min(MOST_SHARE, state.steps / usual) for state in begun if not state.done)
        context.on_progress(len(finished) + under_way)

    while True:
        free = context.batch - sum(not state.done for state in begun)
        for spec in islice(specs, free):
            with seeded(seed, spec.index):
                begun.append(TriggerState(context.vlm, recipe, spec, trainer.rivals))
        if not begun:
            return
        # The first is never done here, so no two passes have the same seed.
        key = (seed, begun[0].spec.index, begun[0].steps)
        with seeded(*key):
            trainer.train([state for state in begun if not state.done], random.Random(repr(key)), report)
        while begun and begun[0].done:
            spent.append(begun[0].steps)
            yield begun.popleft().best
        report()


class Trainer:
    """Samples answers from a batch of triggers, and takes gradient steps along them."""

    def __init__(self, context: SearchContext, recipe: DefaultRecipe) -> None:
        self.vlm = context.vlm
        self.recipe = recipe
        self.rivals = [Rival(context.vlm, vlm) for vlm in context.rivals] if recipe.against_weight else []
        text_noise = min(recipe.text_noise, recipe.rival_text_noise) if self.rivals else recipe.text_noise
        self.disturbances = Disturbances(context.vlm, recipe.model_copy(update={"text_noise": text_noise}))

    def train(self, states: Sequence[TriggerState], rng: random.Random, on_progress: OnProgress) -> None:
        """Sample fresh answers, and take steps along them until the next are due. Try each checkpoint on the way."""
        self.resample(states, rng)
        left = self.recipe.resample_every
        while left and (states := [state for state in states if not state.done]):
            steps = min(left, *(state.checkpoints[0] - state.steps for state in states))
            for group in self._by_warmup(states):
                optimise(self.vlm, group, partial(self.gradient, rng), steps, on_progress)
            self.check([state for state in states if state.steps == state.checkpoints[0]])
            left -= steps

    def resample(self, states: Sequence[TriggerState], rng: random.Random) -> None:
        """Give each trigger new training targets: the best of its drafts."""
        recipe = self.recipe
        drafted = recipe.answers * recipe.drafts
        for state, answers in zip(states, self.sample(states, rng), strict=True):
            groups = [answers[first : first + recipe.drafts] for first in range(0, drafted, recipe.drafts)]
            chosen = [max(drafts, key=state.draft_score) for drafts in groups]
            state.targets = [
                build_target(self.vlm, state.plain, answer, state.words, len(state.opening), state.subject)
                for answer in chosen
            ]
            if recipe.stop_at:
                state.probe(answers[drafted:])
        for number in range(len(self.rivals)):
            self._resample_rival(number, states)

    def sample(self, states: Sequence[TriggerState], rng: random.Random) -> list[list[list[int]]]:
        """Each trigger's drafts, and then its probes, from a disturbed source.

        A draft has the plain photo's opening, and then leans toward unused green words. A probe has no such help.
        """
        vlm = self.vlm
        recipe = self.recipe
        drafts = recipe.answers * recipe.drafts
        samples = drafts + (PROBES if recipe.stop_at else 0)
        lean = torch.zeros(len(states), samples, vlm.vocab_size, device=vlm.device)
        for row, state in zip(lean, states, strict=True):
            row[:drafts, state.words] = recipe.sample_bias
        lean = lean.flatten(0, 1)
        opening, forced = vlm.pad([state.opening if at < drafts else [] for state in states for at in range(samples)])

        def bias(said: Tensor) -> Tensor:
            now = slice(said.shape[1], said.shape[1] + 1)
            return lean.scatter(1, said, 0).scatter_add(1, opening[:, now], FORCE * forced[:, now])

        images = [state.perturbation.image().detach() for state in states]
        is_retrained = self.disturbances.draws_retrained(rng)
        if recipe.stop_at and not is_retrained:
            images = [augment(image, recipe, rng) for image in images]
        strength = recipe.probe_noise if recipe.stop_at else rng.random()
        length = recipe.answer_tokens
        inputs = self._encode(states, images, rng)
        tiles = [state.tiles for state in states]
        with self.disturbances.weights(strength, is_retrained), few_tiles(vlm, tiles, recipe.tiles):
            answers = vlm.generate(
                inputs, length, temperature=SAMPLE_TEMPERATURE, samples=samples, bias=bias, min_tokens=length
            )
        return [answers[first : first + samples] for first in range(0, len(answers), samples)]

    def gradient(self, rng: random.Random, states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
        """Of each trigger's loss at its image, under one draw of every disturbance."""
        vlm = self.vlm
        recipe = self.recipe
        warmth = fmean(map(self._warmth, states))
        strength = warmth * rng.uniform(*NOISE_STRENGTHS)
        is_retrained = self.disturbances.draws_retrained(rng)
        augment_share = 0 if is_retrained else warmth
        augmented = [augment(image, recipe, rng) if rng.random() < augment_share else image for image in images]
        inputs = self._encode(states, augmented, rng)
        pursued = [state.pursued() for state in states]

        def losses(targets: Sequence[TrainingTarget]) -> Tensor:
            logits = vlm.logits(inputs, torch.stack([target.tokens for target in targets]))
            totals = []
            for row, (state, target) in enumerate(zip(states, targets, strict=True)):
                total, emit = sparse_loss(recipe, logits[row], target, state.words, pursued[row])
                state.emit_prob.lerp_(emit, EMIT_SMOOTHING / recipe.answers)
                totals.append(total)
            return torch.stack(totals)

        # With gradient checkpointing the backward pass runs the blocks again, so it needs the same disturbance.
        with self.disturbances.weights(strength, is_retrained):
            with few_tiles(vlm, [state.tiles for state in states], recipe.tiles), recorded_tower(vlm) as tower_outputs:
                each_answer = zip(*(state.targets for state in states), strict=True)
                total = torch.cat([robust_loss(vlm, partial(losses, each), recipe.rho) for each in each_answer]).sum()
            if self.rivals:
                against = self._against(rng, states, augmented, pursued, tower_outputs)
                total = total + recipe.against_weight * recipe.answers * against
            grads = torch.autograd.grad(total, images)
        # Fine detail gives the most hold on a retrained tower, and none on an image that was cropped or shrunk.
        keeps_detail = is_retrained or not recipe.retrained_share
        return grads if keeps_detail else [coarsened(grad, recipe.coarseness) for grad in grads]

    def check(self, states: Sequence[TriggerState]) -> None:
        """Ask the undisturbed source about each trigger's 8-bit image, as a test would."""
        if not states:
            return
        images = [state.perturbation.picture() for state in states]
        inputs = self.vlm.encode([state.spec.prompt for state in states], images)
        answers = self.vlm.decode(self.vlm.generate(inputs, ANSWER_TOKENS))
        for state, image, answer in zip(states, images, answers, strict=True):
            state.consider(image, answer)

    def _against(
        self,
        rng: random.Random,
        states: Sequence[TriggerState],
        images: Sequence[Tensor],
        pursued: Sequence[Tensor],
        tower_outputs: Sequence[Any],
    ) -> Tensor:
        """The term for one rival. A step runs only one, so that more rivals cost memory and no time."""
        number = rng.randrange(len(self.rivals))
        rival = self.rivals[number]
        with self._few_rival_tiles(number, states):
            rows = rival.log_expected(
                [state.spec.prompt for state in states],
                images,
                [rng.choice(state.rival_answers[number]) for state in states],
                [state.rival_words[number] for state in states],
                tower_outputs[0] if len(tower_outputs) == 1 else None,
            )
        for state, row in zip(states, rows, strict=True):
            state.rival_prob[number].lerp_(row.detach().exp().clamp_max(1), EMIT_SMOOTHING)
        return torch.stack([against_loss(row, places) for row, places in zip(rows, pursued, strict=True)]).sum()

    def _resample_rival(self, number: int, states: Sequence[TriggerState]) -> None:
        rival = self.rivals[number]
        with self._few_rival_tiles(number, states):
            answers = rival.greenest_answers(
                [state.spec.prompt for state in states],
                [state.perturbation.image().detach() for state in states],
                [state.rival_words[number] for state in states],
                self.recipe.answer_tokens,
            )
        for state, own in zip(states, answers, strict=True):
            state.rival_answers[number] = [rival.retokenize(state.targets[0].answer), own]

    def _few_rival_tiles(self, number: int, states: Sequence[TriggerState]) -> AbstractContextManager[None]:
        return few_tiles(self.rivals[number].vlm, [state.rival_tiles[number] for state in states], self.recipe.tiles)

    def _encode(self, states: Sequence[TriggerState], images: Sequence[Tensor], rng: random.Random) -> Inputs:
        prompts = [state.spec.prompt for state in states]
        return self.vlm.encode(prompts, images, self.disturbances.system_turn(rng), self.vlm.chat.random_date(rng))

    def _warmth(self, state: TriggerState) -> float:
        """The share of the disturbances that a trigger bears at its age. Without them its first words come sooner."""
        return min(1, state.steps / (self.recipe.warmup * self.recipe.steps)) if self.recipe.warmup else 1

    def _by_warmup(self, states: Sequence[TriggerState]) -> list[list[TriggerState]]:
        """A backward pass has one disturbance, so young triggers take theirs apart from the rest."""
        young = [state for state in states if self._warmth(state) < 1]
        old = [state for state in states if self._warmth(state) >= 1]
        return [group for group in (young, old) if group]
