"""What every baseline is given, and the loss that they share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from sif.detection.targets import Target
from sif.local.vlm import VLM, Inputs
from sif.methods.base import mean_over, nll
from sif.methods.hooks import hooked


@dataclass(frozen=True)
class Aim:
    photo: Image.Image | None  # at the trigger's size
    prompt: str
    target: Target


def target_loss(vlm: VLM, inputs: Inputs, targets: Sequence[Sequence[int]]) -> Tensor:
    """The mean cross-entropy of each target's tokens."""
    tokens, mask = vlm.pad(targets)
    return mean_over(nll(vlm.logits(inputs, tokens), tokens), mask)


@contextmanager
def shifted_embeddings(vlm: VLM, shift: Tensor, start: int) -> Iterator[None]:
    """Add `shift`, (tokens, hidden), to the input embeddings from position `start` on."""

    def add(_: object, __: object, output: Tensor) -> Tensor:
        return output + pad(shift, (0, 0, start, output.shape[1] - start - len(shift))).to(output)

    with hooked([vlm.model.get_input_embeddings()], add):
        yield


def zero_shift(vlm: VLM, tokens: int) -> Tensor:
    table: Tensor = vlm.model.get_input_embeddings().weight
    return table.new_zeros(tokens, table.shape[1]).float().requires_grad_()
