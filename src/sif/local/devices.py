"""Where a model runs, and in what precision. SIF_DEVICE and SIF_PRECISION choose; otherwise it is the best safe one."""

import logging
import os
import shutil
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from sif.errors import InputError, SifError

log = logging.getLogger(__name__)

DEVICE = "SIF_DEVICE"
PRECISION = "SIF_PRECISION"
PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
NARROW_HIDDEN_SIZE = 256  # a narrower model gains no speed from half precision
SLOW_ON_CPU = 2e9  # parameters
WEIGHTS_SHARE = 0.8  # of the free memory, that float32 weights may take
STEP_TOKENS = 2048  # that one trigger's gradient step keeps activations for


@dataclass(frozen=True)
class Placement:
    """The `dtype` and `device_map` that transformers is given."""

    dtype: torch.dtype
    device_map: torch.device | str


def best_device() -> torch.device:
    """The device that SIF_DEVICE names, or else the fastest that torch can use."""
    usable = _usable_devices()
    chosen = _choice(DEVICE) or usable[0]
    if chosen not in usable:
        cause = f" ({_why_no_cuda()})" if chosen.startswith("cuda") and "cuda" not in usable else ""
        raise InputError(f"{DEVICE} is {chosen}, which torch cannot use{cause}: choose from {', '.join(usable)}.")
    return torch.device(chosen)


def best_precision(device: torch.device, hidden_size: int) -> torch.dtype:
    """What SIF_PRECISION names, or else bfloat16 where the hardware has it. float16 overflows in some models."""
    if chosen := _choice(PRECISION):
        if chosen not in PRECISIONS:
            raise InputError(f"{PRECISION} is {chosen}: choose from {', '.join(PRECISIONS)}.")
        return PRECISIONS[chosen]
    return torch.bfloat16 if hidden_size >= NARROW_HIDDEN_SIZE and _has_bfloat16(device) else torch.float32


def place(text_config: Any, parameters: int) -> Placement:
    """One device if it holds the weights and a step's activations, and otherwise every GPU."""
    device = best_device()
    dtype = best_precision(device, text_config.hidden_size)
    shardable = device == torch.device("cuda") and torch.cuda.device_count() > 1
    devices = [torch.device("cuda", gpu) for gpu in range(torch.cuda.device_count())] if shardable else [device]
    if not _choice(PRECISION) and parameters * dtype.itemsize > WEIGHTS_SHARE * sum(map(free_memory, devices)):
        dtype = torch.bfloat16  # without the hardware for it this is slow, but it fits, and cannot overflow
    crowded = (parameters + _activations(text_config)) * dtype.itemsize > free_memory(device)
    return Placement(dtype, "balanced" if shardable and crowded else device)


def free_memory(device: torch.device) -> int:
    """In bytes, with what torch holds for reuse."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available + psutil.swap_memory().free)


def require_room(name: str, size: int, placement: Placement) -> None:
    """A process that outgrows main memory is killed without a word, so `size` bytes are checked for first."""
    cpu = torch.device("cpu")
    if placement.device_map == cpu and size > free_memory(cpu):
        raise SifError(
            f"{name} needs {size / 1e9:.1f} GB of memory, and {free_memory(cpu) / 1e9:.1f} GB are free: "
            "close other programs, or use a larger machine."
        )


def is_offloaded(model: Any) -> bool:
    """Whether some layers did not fit on the GPUs, and are copied there for each pass."""
    return any(weight.is_meta for weight in model.parameters())


def input_device(model: Any) -> torch.device:
    """Where a model's inputs go: the first device that holds weights. `model.device` may be an offloaded layer's."""
    return next((weight.device for weight in model.parameters() if not weight.is_meta), best_device())


def describe(model: Any) -> str:
    """The devices that hold a model's weights, and their precision."""
    devices = {weight.device for weight in model.parameters()}
    precision = str(model.dtype).removeprefix("torch.")
    return f"{' and '.join(sorted(map(_device_name, devices)))} in {precision}"


def report_placement(name: str, model: Any) -> None:
    """Say where a loaded model runs, and warn of a CPU that the user may not expect."""
    log.info("%s runs on %s.", name, describe(model))
    if model.device.type != "cpu" or _choice(DEVICE):
        return
    if shutil.which("nvidia-smi") or model.num_parameters() > SLOW_ON_CPU:
        log.warning("A CPU is slow, but %s. Set %s=cpu if you mean to use it.", _why_no_cuda(), DEVICE)


def _choice(variable: str) -> str:
    chosen = os.environ.get(variable, "").strip().lower()
    return "" if chosen == "auto" else chosen


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "main memory, for the layers that do not fit" if device.type == "meta" else str(device)


def _usable_devices() -> list[str]:
    """The fastest first."""
    gpus = [f"cuda:{gpu}" for gpu in range(torch.cuda.device_count())]
    cuda = ["cuda", *gpus] if torch.cuda.is_available() else []
    mps = ["mps"] if torch.backends.mps.is_available() else []
    return [*cuda, *mps, "cpu"]


def _why_no_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return "this torch was built without CUDA: install a CUDA build from pytorch.org"
    return f"torch finds no GPU: check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {torch.version.cuda}"


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _activations(text_config: Any) -> int:
    """Roughly how many values a step keeps: 20 hidden states for each token and layer, most of them in its MLP."""
    return int(20 * text_config.hidden_size * text_config.num_hidden_layers * STEP_TOKENS)
