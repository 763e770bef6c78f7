"""What the default recipe knows about one trigger, and when it is done with it."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

import torch
from PIL import Image
from torch import Tensor

from sif.detection.watermark import Score, Watermark, binomial_tail, score_answers
from sif.local.pixels import to_tensor
from sif.local.tiles import Tiles
from sif.local.vlm import VLM
from sif.methods.base import SearchResult, TriggerSpec
from sif.methods.pgd import MomentumStep, Perturbation
from sif.methods.sparse.loss import REPEATED_RUN, TrainingTarget
from sif.methods.sparse.naturalness import NaturalnessCheck, repeats
from sif.methods.sparse.rivals import Rival
from sif.methods.sparse.words import shortlist
from sif.recipes.watermarks import DefaultRecipe

EXTRA_ROUND_RATE = 0.6  # as a share of the recipe's
EXTRA_ROUND_STEPS = 24  # at most
EARLY_CHECKPOINT = 0.8  # the share of a round at which a trigger is tried, besides its end
PROBE_DRAWS = 2  # of disturbances, that a trigger must bear before it stops
MAX_RIVAL_WORDS = 1.5  # pursued words that a rival may be expected to say when a trigger stops
RIVAL_COST = 4.0  # a word that a rival says a quarter as readily as the source is worth half
REPEAT_COST = 0.25  # in green words, for each token that ends a repeated run


class TriggerState:
    """A trigger that is being optimised. Its steps come in rounds, each with a falling rate and a check at its end."""

    def __init__(
        self, vlm: VLM, recipe: DefaultRecipe, spec: TriggerSpec[Watermark], rivals: Sequence[Rival] = ()
    ) -> None:
        self.vlm = vlm
        self.recipe = recipe
        self.spec = spec
        photo = to_tensor(spec.image, vlm.device)
        self.plain = vlm.encode([spec.prompt], [spec.image])
        self.tiles = Tiles(vlm, self.plain, photo)

        answers = [vlm.tokenize_answer(answer) for answer in spec.plain_answers]
        self.naturalness = NaturalnessCheck(vlm, spec.prompt, self.plain, spec.image.size, answers)
        subject = self.naturalness.subject if recipe.opening else None
        self.subject = slice(subject.start, subject.end) if subject else slice(0, 0)
        opening_length = min(max(recipe.opening, self.subject.stop), recipe.answer_tokens // 2)
        self.opening = answers[0][:opening_length]

        self.words = shortlist(vlm, self.plain, answers, spec.goal, len(self.opening), recipe.shortlist)
        self.emit_prob = torch.zeros(len(self.words), device=vlm.device)  # running means, for each word
        self.rival_prob = torch.zeros(len(rivals), len(self.words), device=vlm.device)
        self.rival_words = [rival.translate(self.words) for rival in rivals]
        self.rival_tiles = [
            self.tiles if each.shares_tower else Tiles(each.vlm, each.vlm.encode([spec.prompt], [spec.image]), photo)
            for each in rivals
        ]
        self.rival_answers: list[list[list[int]]] = [[] for _ in rivals]  # that each is to read, in its own tokens
        self.targets: list[TrainingTarget] = []

        self.update = MomentumStep(recipe.rate, recipe.steps, recipe.equalise)
        coarseness = 1 if recipe.retrained_share else recipe.coarseness
        self.perturbation = Perturbation(photo, self.update, recipe.budget, coarseness, recipe.min_psnr)
        self.extra_rounds = 0  # that have begun
        self.settling = False  # it has passed its probes, and takes a few last steps
        self.probes: deque[float] = deque(maxlen=PROBE_DRAWS)  # mean green words, under each recent disturbance
        self.checkpoints: list[int] = []  # the steps, in this round, at which it is still to be tried
        self._begin_round(recipe.rate, recipe.steps)
        self.best = SearchResult(spec.image, 0)
        self.best_rank = (False, False, -1.0)

    @property
    def steps(self) -> int:
        """Taken so far."""
        return self.perturbation.steps

    @property
    def done(self) -> bool:
        """Whether its last round has ended."""
        return not self.checkpoints

    def pursued(self) -> Tensor:
        """The places in the shortlist of the words that the source says most readily, and no rival does."""
        rivalry = RIVAL_COST * self.rival_prob.sum(0)
        own = self.emit_prob * self.emit_prob / (self.emit_prob + rivalry).clamp_min(1e-12)
        return own.argsort(descending=True, stable=True)[: self.recipe.words]

    def draft_score(self, answer: list[int]) -> float:
        """How good an answer would be to learn: the green words in it, less its repeats."""
        green = set(answer) & set(self.words.tolist())
        return len(green) - REPEAT_COST * sum(repeats(answer, REPEATED_RUN))

    def probe(self, answers: Sequence[list[int]]) -> None:
        """Take note of unguided answers under a fresh disturbance, and cut the first round short once they suffice."""
        self.probes.append(fmean(self._score(answer).green for answer in self.vlm.decode(answers)))
        recipe = self.recipe
        may_stop = not (self.settling or self.extra_rounds) and self.steps + recipe.settle_steps < recipe.steps
        steady = len(self.probes) == PROBE_DRAWS and fmean(self.probes) >= recipe.stop_at
        if may_stop and steady and self.steps >= recipe.warmup * recipe.steps and self._clear_of_rivals():
            self.settling = True
            self._begin_round(self.update.rate, recipe.settle_steps)

    def consider(self, image: Image.Image, answer: str) -> None:
        """Keep a checkpoint if it is the best so far under this trigger's own key, and plan what follows."""
        score = self._score(answer)
        flaw = self.naturalness.flaw(self.vlm.tokenize_answer(answer))
        # Among hits the later one wins: it has had more steps under disturbance.
        strength = self.steps if score.hit else -binomial_tail(score.green, score.distinct, self.spec.goal.gamma)
        rank = (score.hit, flaw is None, strength)
        if rank >= self.best_rank:
            self.best = SearchResult(image, self.steps, answer, flaw)
            self.best_rank = rank
        self.checkpoints = [step for step in self.checkpoints if step > self.steps]
        has_natural_hit = all(self.best_rank[:2])
        if self.done and not has_natural_hit and self.extra_rounds < self.recipe.extra_rounds:
            self.extra_rounds += 1
            self._begin_round(EXTRA_ROUND_RATE * self.recipe.rate, min(EXTRA_ROUND_STEPS, self.recipe.steps // 2) or 1)

    def _begin_round(self, rate: float, steps: int) -> None:
        self.update.schedule(rate, steps)
        early = [] if self.recipe.stop_at else [round(EARLY_CHECKPOINT * steps)]
        self.checkpoints = [self.steps + step for step in (*early, steps)]

    def _clear_of_rivals(self) -> bool:
        return bool((self.rival_prob[:, self.pursued()].sum(1) <= MAX_RIVAL_WORDS).all())

    def _score(self, answer: str) -> Score:
        return score_answers(self.vlm.tokenizer, [self.spec.goal], [answer])[0]
