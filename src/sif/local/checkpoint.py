"""Loading and saving a checkpoint, and telling it from others."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
    GenerationConfig,
)

from sif.digests import sha256
from sif.errors import InputError
from sif.files import whole_folder
from sif.local.attention import use_blocked_attention
from sif.local.devices import place, report_placement, require_room
from sif.local.failures import check_quantisation, check_weight_files, loading, no_weights
from sif.local.hub import ADAPTER_CONFIG, CONFIG, ModelFiles, base_of, locate
from sif.local.processors import load_processor

log = logging.getLogger(__name__)

GET_IT_AGAIN = "its files may be damaged, so download or save it again"


def read_config(name: str) -> Any:
    """The configuration of a vision-language model, or of an adapter's base. Its weights are not fetched."""
    if name.lower().endswith(".gguf"):
        raise InputError(f"{name} is a GGUF, which can only be asked: name the checkpoint that it was converted from.")
    return _config(base_of(locate(name)))


def load_checkpoint(name: str, **options: Any) -> tuple[Any, Any]:
    """A frozen vision-language model and its processor. `options` go to `from_pretrained`."""
    config = read_config(name)
    check_quantisation(name, config)
    processor = load_processor(locate(name))  # before the weights, which may be a long download
    files, base = fetch(name)
    model = _load_model(base, config, options)
    if files != base:
        from sif.local.adapters import with_adapter  # peft is slow to import

        model = with_adapter(model, files)
    elif files.has(ADAPTER_CONFIG):
        log.warning("%s also holds an adapter, which is applied. If it is merged already, move its files away.", name)
    report_placement(name, model)
    return prepared(model), processor


def fetch(name: str) -> tuple[ModelFiles, ModelFiles]:
    """Download a model's weights. Returns its files, and its base's: the same, unless it is an adapter."""
    files = locate(name, weights=True)
    base = base_of(files, weights=True)
    check_weight_files(files)
    check_weight_files(base)
    return files, base


def is_quantised(config: Any) -> bool:
    """Whether the checkpoint of this configuration stores quantised weights."""
    return bool(getattr(config, "quantization_config", None))


def skeleton(config: Any) -> Any:
    """The model's modules, with weights that have a shape and take no memory."""
    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config)


def count_parameters(config: Any) -> int:
    """The size of a model, from its configuration alone."""
    return int(skeleton(config).num_parameters())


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
    """Save a model as a folder that appears whole or not at all."""
    with whole_folder(folder) as partial:
        write_checkpoint(model, processor, partial)


def write_checkpoint(model: Any, processor: Any, folder: Path) -> None:
    """Fill a folder with what plain transformers loads."""
    # transformers loads generation settings that it refuses to save, such as a temperature without sampling.
    generation = model.generation_config
    model.generation_config = GenerationConfig()
    try:
        model.save_pretrained(folder)
    finally:
        model.generation_config = generation
    generation.to_json_file(folder / "generation_config.json")
    processor.save_pretrained(folder)


def identify(name: str) -> tuple[str | None, str]:
    """A model's hub revision, and a digest of its weights that ignores names, order and shards.

    An adapter's digest covers its base too. Sets resume by this digest, so it must stay the same for the same files.
    """
    files, base = fetch(name)
    digests = _weight_digests(files.folder)
    stands_alone = files.revision and files.has(CONFIG)  # stored sets know such a hub adapter by its own files
    if base != files and not stands_alone:
        digests |= _weight_digests(base.folder)
    return files.revision, sha256("".join(sorted(digests)).encode())


def _config(files: ModelFiles) -> Any:
    if not files.has(CONFIG):
        raise no_weights(files.name)
    with loading(files.name):
        config = AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise InputError(f"{files.name} is text-only, or does not answer about images: name a vision-language model.")
    if config.is_encoder_decoder:
        raise InputError(f"{files.name} has no chat template for images: name the instruction-tuned checkpoint.")
    return config


def _load_model(files: ModelFiles, config: Any, options: dict[str, Any]) -> Any:
    with loading(files.name, GET_IT_AGAIN):
        parameters = count_parameters(config)
        placement = place(config.get_text_config(), parameters)
        as_stored = is_quantised(config) or options.get("dtype") == "auto"
        require_room(files.name, files.size if as_stored else parameters * placement.dtype.itemsize, placement)
        model, report = AutoModelForImageTextToText.from_pretrained(
            files.folder,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # to name one below
            **vars(placement) | options,
        )
    # Such weights would be random, and a true copy would look innocent.
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{files.name} lacks {len(missing)} weights, such as {missing[0]}: name a whole checkpoint.")
    if mismatched := sorted(report["mismatched_keys"]):
        weight, stored, expected = mismatched[0]
        raise InputError(
            f"{files.name} has {weight} in the shape {tuple(stored)}, but its {CONFIG} says {tuple(expected)}: "
            f"use the {CONFIG} that was saved with these weights."
        )
    return model


def _weight_digests(folder: Path) -> set[str]:
    digests = set()
    for path in folder.glob("*.safetensors"):
        with loading(str(path), GET_IT_AGAIN), safe_open(path, "pt") as file:
            for tensor in map(file.get_tensor, file.keys()):
                digests.add(sha256(tensor.reshape(-1).view(torch.uint8).numpy().data))
    if digests:
        return digests
    for path in list(folder.glob("pytorch_model*.bin")) or folder.glob("adapter_model.bin"):
        with path.open("rb") as pickled:
            digests.add(hashlib.file_digest(pickled, "sha256").hexdigest())
    return digests
