"""Whether an answer reads naturally, judged by the source alone."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from sif.local.vlm import VLM, Inputs

LOOP_TOKENS = 4
LOOP_SHARE = 0.25
MAX_EXTRA_SURPRISE = 0.6  # nats a token, over the sampled answers to the plain photo
MIN_RELEVANCE = 0.4  # as a share of theirs


def repeats(tokens: Sequence[object], length: int) -> list[bool]:
    """Which tokens end a run of `length` that the answer has had before."""
    first: dict[tuple[object, ...], int] = {}
    return [first.setdefault(tuple(tokens[max(0, at + 1 - length) : at + 1]), at) < at for at in range(len(tokens))]


def loops(tokens: Sequence[object]) -> bool:
    return sum(repeats(tokens, LOOP_TOKENS)) > LOOP_SHARE * len(tokens)


class Reader:
    """Holds an answer against what the source says of the plain photo."""

    def __init__(self, vlm: VLM, prompt: str, plain: Inputs, size: tuple[int, int], usual: Sequence[list[int]]) -> None:
        self.vlm, self.plain = vlm, plain
        self.blank = vlm.encode([prompt], [Image.new("RGB", size, "grey")])
        readings = [self.read(answer) for answer in usual if answer] or [torch.zeros(2)]
        self.usual_surprise, self.usual_relevance = torch.stack(readings).mean(0).tolist()

    @torch.no_grad()
    def read(self, answer: list[int]) -> Tensor:
        """Surprise, in nats a token, given the photo; and relevance: how much more there is given a blank image."""
        tokens = self.vlm.pad([answer])[0]
        seeing, blind = (
            torch.nn.functional.cross_entropy(self.vlm.logits(inputs, tokens)[0].float(), tokens[0]).cpu()
            for inputs in (self.plain, self.blank)
        )
        return torch.stack([seeing, blind - seeing])

    def flaw(self, answer: list[int]) -> str | None:
        if not answer:
            return "is empty"
        if loops(answer):
            return "repeats itself"
        surprise, relevance = self.read(answer).tolist()
        if relevance < MIN_RELEVANCE * self.usual_relevance:
            return "strays from the photo"
        return "is not fluent" if surprise > self.usual_surprise + MAX_EXTRA_SURPRISE else None
