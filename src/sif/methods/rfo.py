"""Robust-Fingerprint Optimization (paper §4.3): the loss under the worst shift of every decoder layer's output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sif.local.vlm import VLM
from sif.methods.hooks import Hook, hooked

Loss = Callable[[], Tensor]  # one forward pass to a loss for each trigger
Shifts = dict[nn.Module, Tensor]  # (batch, length, hidden) for each layer


def robust_loss(vlm: VLM, loss: Loss, rho: float) -> Tensor:
    """The loss under the worst shift of joint norm ρ, as one step of gradient ascent finds it."""
    if not rho:
        return loss()
    with shifted(vlm, worst_shifts(vlm, loss, rho)):
        return loss()


def worst_shifts(vlm: VLM, loss: Loss, rho: float) -> Shifts:
    """The gradient at each layer, scaled so that each trigger's has joint norm ρ."""
    outputs: Shifts = {}

    def record(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        outputs[layer] = output.float().requires_grad_()  # a layer before any cross-attention has no gradient yet
        return outputs[layer]

    with _in_float32(vlm, record):
        total = loss().sum()
    grads = torch.autograd.grad(total, list(outputs.values()))  # stops short of the vision tower
    squares = [grad.square().sum((1, 2)).to(vlm.device) for grad in grads]
    norm = torch.stack(squares).sum(0).sqrt()
    scale = (rho / norm.clamp_min(1e-30))[:, None, None]
    return {layer: grad * scale.to(grad.device) for layer, grad in zip(outputs, grads, strict=True)}


@contextmanager
def shifted(vlm: VLM, shifts: Shifts) -> Iterator[None]:
    """In this block each decoder layer's output has its shift added."""
    with _in_float32(vlm, lambda layer, _, output: output.float() + shifts[layer]):
        yield


@contextmanager
def _in_float32(vlm: VLM, hook: Hook) -> Iterator[None]:
    """Let hooks keep the residual stream in float32: half precision would round a shift this thin away."""
    dtype = vlm.model.dtype
    with torch.autocast(vlm.device.type, dtype, dtype != torch.float32), hooked(vlm.layers, hook):
        yield
