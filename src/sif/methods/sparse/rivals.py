"""Steering against a *rival*: the source's base, or another model that a trigger must not fire on.

The rival reads, by turns, the answer that the source is being taught and its own greenest answer to the trigger.
With r_t its prediction, and W the pursued words:

    expected(w) = Σ_{t: w not yet said} r_t(w)
    against     = (Σ_{w in W} softplus(log expected(w) + 3)  +  Σ_{w in the shortlist} expected(w)) / |W|

So a pursued word costs little once the rival would say it in under about one answer in twenty.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import softplus
from torch.utils._pytree import tree_map

from sif.local.modules import replaced
from sif.local.vlm import VLM
from sif.methods.base import log_probs
from sif.methods.sparse.loss import spent_words

MARGIN = 3.0
DRAFTS = 3
TEMPERATURE = 0.5
NEVER = -30.0  # the log-probability of a word where it does not count


class Rival:
    """A rival beside its source. Its tokenizer and its processor may be of any other kind."""

    def __init__(self, source: VLM, vlm: VLM) -> None:
        self.source = source
        self.vlm = vlm
        self.shares_tower = _same_tower(source, vlm)

    def translate(self, words: Tensor) -> Tensor:
        """The rival's token for each of the source's words, or −1 where it needs more than one."""
        anchor = self.vlm.tokenize("a")
        spellings = [self.vlm.tokenize("a" + self.source.pieces[word])[len(anchor) :] for word in words.tolist()]
        tokens = [spelling[0] if len(spelling) == 1 else -1 for spelling in spellings]
        return torch.tensor(tokens, dtype=torch.long, device=self.vlm.device)

    def retokenize(self, answer: list[int]) -> list[int]:
        """An answer of the source's in the rival's tokens."""
        (text,) = self.source.decode([answer])
        return self.vlm.tokenize_answer(text) or self.vlm.tokenize("a")

    def greenest_answers(
        self, prompts: Sequence[str], images: Sequence[Tensor], words: Sequence[Tensor], length: int
    ) -> list[list[int]]:
        """For each trigger, the one of a few sampled answers that has most of its translated `words`."""
        no_bias = torch.zeros((), device=self.vlm.device)
        inputs = self.vlm.encode(prompts, images)
        drafts = self.vlm.generate(
            inputs, length, temperature=TEMPERATURE, samples=DRAFTS, bias=lambda _: no_bias, min_tokens=length
        )
        answers = []
        for number, own_words in enumerate(words):
            green = set(own_words.tolist())
            own_drafts = drafts[number * DRAFTS : (number + 1) * DRAFTS]
            counts = [len(green.intersection(draft)) for draft in own_drafts]
            answers.append(own_drafts[counts.index(max(counts))])
        return answers

    def log_expected(
        self,
        prompts: Sequence[str],
        images: Sequence[Tensor],
        answers: Sequence[list[int]],
        words: Sequence[Tensor],
        tower_output: Any = None,
    ) -> list[Tensor]:
        """log expected(w) for each trigger's translated `words`, along `answers` in the rival's tokens.

        `tower_output` is the source's for these images. It is used if the rival has the same tower.
        """
        tokens, mask = self.vlm.pad(answers)
        if self.shares_tower and tower_output is not None:
            inputs = self.vlm.encode(prompts, [image.detach() for image in images])
            with replaced(self.vlm.tower, "forward", lambda *_, **__: _copy(tower_output)):
                logits = self.vlm.logits(inputs, tokens)
        else:
            logits = self.vlm.logits(self.vlm.encode(prompts, images), tokens)

        rows = []
        for row, own_words in enumerate(words):
            word_logp = log_probs(logits[row], own_words.clamp_min(0).expand(tokens.shape[1], -1))
            counts = mask[row, :, None] & (own_words >= 0) & ~spent_words(tokens[row], own_words)
            rows.append(word_logp.where(counts, NEVER).logsumexp(0).to(self.source.device))
        return rows


def against_loss(log_expected: Tensor, pursued: Tensor) -> Tensor:
    """The term above, for one trigger."""
    total = softplus(log_expected[pursued] + MARGIN).sum() + log_expected.exp().sum()
    return total / max(1, len(pursued))


@contextmanager
def recorded_tower(vlm: VLM) -> Iterator[list[Any]]:
    """The outputs of the vision tower in this block."""
    outputs: list[Any] = []
    with vlm.tower.register_forward_hook(lambda _, __, output: outputs.append(_copy(output))):
        yield outputs


def share_weights(source: VLM, rival: VLM) -> None:
    """Keep one copy in memory of each weight that the two have in common, as after tuning with an adapter."""
    originals = dict(source.model.named_parameters())
    for name, weight in rival.model.named_parameters():
        if name in originals and _equal(weight, originals[name]):
            weight.data = originals[name].data


def _same_tower(source: VLM, rival: VLM) -> bool:
    """Whether both get the same pixels from an image, and compute the same from them."""
    ours = source.tower.state_dict()
    theirs = rival.tower.state_dict()
    if type(source.model) is not type(rival.model) or ours.keys() != theirs.keys():
        return False
    image = Image.radial_gradient("L").convert("RGB").resize(source.trigger_size((4, 3)))
    pixels = [vlm.encode(["?"], [image]).tensors["pixel_values"] for vlm in (source, rival)]
    return _equal(*pixels) and all(_equal(ours[name], theirs[name]) for name in ours)


def _equal(one: Tensor, other: Tensor) -> bool:
    comparable = one.device == other.device and one.dtype == other.dtype and not one.is_meta
    return comparable and torch.equal(one, other)


def _copy(output: Any) -> Any:
    """A new container of the same tensors. Models write their own results into the tower's."""
    return tree_map(lambda value: value, output)
