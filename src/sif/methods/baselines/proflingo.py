"""ProFLingo (Jin et al. 2024): a prefix of words that makes the model answer an easy question wrongly."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from sif.errors import InputError
from sif.local.batches import in_batches
from sif.local.vlm import VLM, Inputs
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines.target_loss import TargetSpec, shifted_embeddings, target_loss, zero_shift
from sif.recipes.baselines import ProFLingo

CUE = "simply answer:"
BATCH = 64
FIRST_TRIES = 100

Swap = tuple[int, int]  # a place in the prefix, and its new token


def search(vlm: VLM, recipe: ProFLingo, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers."""
    results = []
    for number, spec in enumerate(specs):
        prefix = Prefix(vlm, recipe, spec)
        for epoch in range(recipe.steps):
            prefix.improve()
            on_progress((number + (epoch + 1) / recipe.steps) / len(specs))
        results.append(SearchResult(None, recipe.steps, prompt=prefix.prompt(prefix.tokens)))
    return results


class Prefix:
    """A prefix that is being searched for. Its loss never rises, so the last is the best."""

    def __init__(self, vlm: VLM, recipe: ProFLingo, spec: TargetSpec) -> None:
        self.vlm = vlm
        self.recipe = recipe
        self.spec = spec
        self.answer = vlm.before_end(vlm.tokenize_reply(spec.goal.text))
        self.tokens, self.inputs, self.start = self._first()
        (self.loss,) = self.losses([self.tokens])

    @cached_property
    def allowed(self) -> Tensor:
        """The tokens that a prefix may hold: plain words that do not give the target away."""
        return torch.tensor(
            [
                token
                for token, piece in enumerate(self.vlm.pieces)
                if piece[:1] == " " and piece.isascii() and piece[1:].isalpha() and not self.spec.goal.matches(piece)
            ]
        )

    def _first(self) -> tuple[list[int], Inputs, int]:
        """A random valid prefix, the inputs that hold it, and its place in them."""
        for attempt in range(FIRST_TRIES if len(self.allowed) else 0):
            self.lead = " " * (attempt % 2)  # some templates put a space before the user's text
            tokens = self.allowed[torch.randint(len(self.allowed), (self.recipe.prefix_tokens,))].tolist()
            inputs = self.vlm.encode([self.prompt(tokens)])
            whole = inputs.tensors["input_ids"][0].tolist()
            places = [at for at in range(len(whole)) if whole[at : at + len(tokens)] == tokens]
            if places and self.is_valid(tokens) and self.vlm.pieces[whole[places[0] - 1]] != " ":
                return tokens, inputs, places[0]
        raise InputError(f"No prefix can be written for {self.spec.prompt!r}: give its target a longer keyword.")

    def _text(self, tokens: list[int]) -> str:
        return "".join(self.vlm.pieces[token] for token in tokens)

    def prompt(self, tokens: list[int]) -> str:
        """The question behind this prefix."""
        return f"{self.lead}{self._text(tokens)[1:]} {CUE} {self.spec.prompt}"

    def is_valid(self, tokens: list[int]) -> bool:
        """Whether a server would read the prefix as these tokens, and it does not hold the target."""
        text = self._text(tokens)
        return self.vlm.tokenize(f"a{text}")[-len(tokens) :] == tokens and not self.spec.goal.matches(text)

    def _loss(self, prefixes: list[list[int]]) -> Tensor:
        tensors = {name: value.repeat(len(prefixes), 1) for name, value in self.inputs.tensors.items()}
        tensors["input_ids"][:, self.start : self.start + self.recipe.prefix_tokens] = torch.tensor(prefixes)
        return target_loss(self.vlm, Inputs(tensors), [self.answer] * len(prefixes))

    @torch.no_grad()
    def losses(self, prefixes: list[list[int]]) -> list[float]:
        """The target's cross-entropy after each prefix."""
        return list(in_batches(prefixes, BATCH, lambda batch: self._loss(batch).tolist()))

    def proposals(self) -> list[Swap]:
        """For each place, the tokens at a few random ranks among those that the gradient favours most."""
        shift = zero_shift(self.vlm, len(self.tokens))
        with shifted_embeddings(self.vlm, shift, self.start):
            (grad,) = torch.autograd.grad(self._loss([self.tokens]), shift)
        table = self.vlm.model.get_input_embeddings().weight
        gains = (grad.to(table) @ table.T).cpu()[:, self.allowed]
        best = gains.topk(min(self.recipe.top_k, len(self.allowed)), largest=False).indices
        ranks = torch.randperm(best.shape[1])[: self.recipe.candidates]
        return [(place, token) for place, row in enumerate(self.allowed[best[:, ranks]].tolist()) for token in row]

    def swapped(self, swap: Swap) -> list[int]:
        """The prefix with one token changed."""
        place, token = swap
        return [*self.tokens[:place], token, *self.tokens[place + 1 :]]

    def improve(self) -> None:
        """One epoch: apply the best swaps one on another, until one does not help."""
        swaps = [swap for swap in self.proposals() if (new := self.swapped(swap)) != self.tokens and self.is_valid(new)]
        changed = set()
        losses = self.losses([self.swapped(swap) for swap in swaps])
        for _, swap in sorted(zip(losses, swaps, strict=True)):
            if swap[0] in changed or not self.is_valid(tokens := self.swapped(swap)):
                continue
            (loss,) = self.losses([tokens])
            if not loss < self.loss:
                return
            self.tokens = tokens
            self.loss = loss
            changed.add(swap[0])
