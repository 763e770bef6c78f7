"""The loss that the baselines share, and gradients to a prompt's embeddings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor
from torch.nn.functional import pad

from sif.detection.targets import Target
from sif.local.vlm import VLM, Inputs
from sif.methods.base import TriggerSpec, masked_mean, nll
from sif.methods.hooks import hooked

TargetSpec = TriggerSpec[Target]


def target_loss(vlm: VLM, inputs: Inputs, targets: Sequence[Sequence[int]]) -> Tensor:
    """The mean cross-entropy of each target's tokens."""
    tokens, mask = vlm.pad(targets)
    return masked_mean(nll(vlm.logits(inputs, tokens), tokens), mask)


@contextmanager
def shifted_embeddings(vlm: VLM, shift: Tensor, start: int) -> Iterator[None]:
    """Add `shift`, (tokens, hidden), to the input embeddings from position `start` on."""

    def add(_: object, __: object, output: Tensor) -> Tensor:
        return output + pad(shift, (0, 0, start, output.shape[1] - start - len(shift))).to(output)

    with hooked([vlm.model.get_input_embeddings()], add):
        yield


def zero_shift(vlm: VLM, tokens: int) -> Tensor:
    """A shift of so many embeddings, (tokens, hidden), that takes a gradient."""
    table: Tensor = vlm.model.get_input_embeddings().weight
    return table.new_zeros(tokens, table.shape[1]).float().requires_grad_()
