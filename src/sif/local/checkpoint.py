"""Finding a checkpoint, choosing where and in what precision it runs, and telling it from others."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError, safe_open
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

from sif.digests import sha256
from sif.errors import InputError, first_line
from sif.files import whole_folder
from sif.local.attention import use_blocked_attention

WEIGHTS_SHARE = 0.75  # of a GPU's memory; the rest is for activations
NARROW_WIDTH = 256  # a narrower model gains no speed from half precision


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_precision(device: torch.device, width: int) -> torch.dtype:
    """bfloat16 where the device has it in hardware. float16 is left to old GPUs, since it can overflow."""
    if width < NARROW_WIDTH:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def count_parameters(config: Any) -> int:
    with torch.device("meta"):
        return int(AutoModelForImageTextToText.from_config(config).num_parameters())


def placement(config: Any, dtype: torch.dtype, device: torch.device) -> torch.device | str:
    """One device, unless the weights would crowd it and there are more GPUs for accelerate to shard them over."""
    if device.type != "cuda" or torch.cuda.device_count() < 2:
        return device
    size = count_parameters(config) * dtype.itemsize
    return device if size <= WEIGHTS_SHARE * torch.cuda.mem_get_info()[0] else "balanced"


@contextmanager
def seeded(*seed: object) -> Iterator[None]:
    """Fix torch's randomness for a block, and leave the caller's as it was."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(int(sha256(repr(seed).encode())[:15], 16))
        yield


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn the many ways in which a model fails to load into one line."""
    try:
        yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(f"{name} is gated: accept its terms on its hub page, then run `hf auth login`.") from None
        raise InputError(f"Cannot load {name} ({first_line(error)}): name a hub id or a model's folder.") from None


def read_config(name: str) -> Any:
    """The configuration of a vision-language model. Its weights are not fetched."""
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise InputError(f"{name} is not a folder: name a hub id or a model's folder.")
    with loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise InputError(f"{name} is text-only, or does not answer about images: name a vision-language model.")
    return config


def processor_kind(name: str) -> frozenset[str]:
    """Image processors that have the same settings are of one kind."""
    read_config(name)
    with loading(name):
        return frozenset(setting_names(AutoProcessor.from_pretrained(name, trust_remote_code=False)))


def setting_names(processor: Any) -> set[str]:
    return set(processor.image_processor.valid_kwargs.__annotations__) - {"return_tensors", "device"}


def load_checkpoint(name: str, **options: Any) -> tuple[Any, Any]:
    """A frozen vision-language model and its processor. `options` go to `from_pretrained`."""
    config = read_config(name)
    with loading(name):
        processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        if config.is_encoder_decoder or not getattr(processor, "chat_template", None):
            raise InputError(f"{name} has no chat template for images: name the instruction-tuned checkpoint.")
        device = best_device()
        dtype = best_precision(device, config.get_text_config().hidden_size)
        options = {
            "dtype": dtype,
            "device_map": placement(config, dtype, device),
        } | options
        model, loaded = AutoModelForImageTextToText.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, **options
        )
    if missing := sorted(loaded["missing_keys"]):  # they would be random, and a true copy would look innocent
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}: name a whole checkpoint.")
    return prepared(model), processor


def prepared(model: Any) -> Any:
    """The model frozen, and set up for speed."""
    if model.device.type == "cpu" and model.dtype == torch.bfloat16 and model.config._attn_implementation == "sdpa":
        use_blocked_attention(model)
    # Given a slice, as it is for the answer's logits, a frozen linear layer copies its whole matrix for each row.
    model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    for module in model.modules():  # bitsandbytes would repack 4-bit weights for this CPU, and fails on many shapes
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model.eval().requires_grad_(False)


def save_checkpoint(model: Any, processor: Any, folder: Path) -> None:
    with whole_folder(folder) as partial:
        for part in (model, processor):
            part.save_pretrained(partial)


def fetch(name: str) -> None:
    """Download a model's weights. In their stored precision they are mapped, and not read."""
    read_config(name)
    with loading(name):
        AutoModelForImageTextToText.from_pretrained(name, trust_remote_code=False, dtype="auto")


def identify(name: str) -> tuple[str | None, str]:
    """A loaded model's hub revision, and a digest of its weights that ignores names, order and shards."""
    folder = Path(cached_file(name, "config.json")).parent
    digests = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            tensors = map(file.get_tensor, file.keys())
            digests += [sha256(tensor.reshape(-1).view(torch.uint8).numpy().data) for tensor in tensors]
    for path in () if digests else folder.glob("pytorch_model*.bin"):
        with path.open("rb") as pickled:
            digests.append(hashlib.file_digest(pickled, "sha256").hexdigest())
    revision = None if Path(name).is_dir() else folder.name
    return revision, sha256("".join(sorted(set(digests))).encode())
