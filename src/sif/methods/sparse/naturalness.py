"""Whether an answer reads naturally, judged by the source alone."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from sif.local.vlm import VLM, Inputs
from sif.methods.base import nll
from sif.methods.sparse.subject import WITHIN_TOKENS, find_subject

LOOP_TOKENS = 4
LOOP_SHARE = 0.25
MAX_EXTRA_NLL = 0.6  # nats a token, over the sampled answers to the plain photo
MIN_RELEVANCE = 0.4  # as a share of theirs


def repeats(tokens: Sequence[object], length: int) -> list[bool]:
    """Which tokens end a run of `length` that the answer has had before."""
    seen = set()
    repeated = []
    for end in range(1, len(tokens) + 1):
        run = tuple(tokens[max(0, end - length) : end])
        repeated.append(run in seen)
        seen.add(run)
    return repeated


def loops(tokens: Sequence[object]) -> bool:
    """Whether much of the answer repeats itself."""
    return sum(repeats(tokens, LOOP_TOKENS)) > LOOP_SHARE * len(tokens)


class NaturalnessCheck:
    """Holds an answer against what the source says of the plain photo."""

    def __init__(
        self, vlm: VLM, prompt: str, plain: Inputs, size: tuple[int, int], answers: Sequence[list[int]]
    ) -> None:
        """`answers` are to the plain photo: greedy, then sampled."""
        self.vlm = vlm
        self.plain = plain
        self.blank = vlm.encode([prompt], [Image.new("RGB", size, "grey")])
        greedy, *usual = answers
        readings = [self.read(answer).mean(1) for answer in usual if answer] or [torch.zeros(2)]
        self.usual_nll, self.usual_relevance = torch.stack(readings).mean(0).tolist()
        gains = self.read(greedy)[1].tolist() if greedy else []
        self.subject = find_subject(vlm, greedy, gains, vlm.decode(usual))

    @torch.no_grad()
    def read(self, answer: list[int]) -> Tensor:
        """Each token's NLL given the photo, and its relevance: how much more there is given a blank image."""
        tokens, _ = self.vlm.pad([answer])
        seeing = nll(self.vlm.logits(self.plain, tokens), tokens)[0].cpu()
        blind = nll(self.vlm.logits(self.blank, tokens), tokens)[0].cpu()
        return torch.stack([seeing, blind - seeing])

    def flaw(self, answer: list[int]) -> str | None:
        """What is unnatural about the answer, if anything."""
        if not answer:
            return "is empty"
        if loops(answer):
            return "repeats itself"
        if self.subject and not self.subject.named_in(self.vlm.decode([answer[: 2 * WITHIN_TOKENS]])[0]):
            return "does not name the photo's subject"
        mean_nll, relevance = self.read(answer).mean(1).tolist()
        if relevance < MIN_RELEVANCE * self.usual_relevance:
            return "strays from the photo"
        return "is not fluent" if mean_nll > self.usual_nll + MAX_EXTRA_NLL else None
