"""A model's own processor, and the user's overrides of its image settings."""

from collections.abc import Mapping
from typing import Any

from transformers import AutoProcessor

from sif.errors import InputError
from sif.local.failures import loading
from sif.local.hub import ModelFiles, base_of, locate

IMAGE_SETTINGS = ("preprocessor_config.json", "processor_config.json")
COPY_THEM = "copy the processor's and the tokenizer's files from the model that it was tuned from"


def load_processor(files: ModelFiles) -> Any:
    """An adapter that was saved without a whole processor uses its base's."""
    if not (_has_image_settings(files) and files.has("tokenizer_config.json")):
        files = base_of(files)
    if not _has_image_settings(files):
        raise InputError(f"{files.name} has no {IMAGE_SETTINGS[0]}: {COPY_THEM}.")
    # Where mistral-common is installed it would take over, with neither a chat template nor a tokenizer to store.
    options = {"mistral_format": False} if files.has("tekken.json") else {}
    with loading(files.name, COPY_THEM):
        processor = AutoProcessor.from_pretrained(files.folder, trust_remote_code=False, **options)
    if not hasattr(processor, "image_processor") or not hasattr(processor.tokenizer, "backend_tokenizer"):
        raise InputError(f"{files.name} has no whole processor: {COPY_THEM}.")
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template  # where trainers save it
    if not processor.chat_template:
        raise InputError(f"{files.name} has no chat template for images: name the instruction-tuned checkpoint.")
    return processor


def overrides_for(name: str, source: str, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """What another model gets of the source's overrides: all, if its processor is of the same kind, or else none."""
    if not overrides:
        return {}
    return dict(overrides) if name == source or _kind(name) == _kind(source) else {}


def resolve_overrides(processor: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Check the names, and expand a part such as `size.longest_edge` into the whole of `size`."""
    known = setting_names(processor)
    resolved: dict[str, Any] = {}
    for dotted, value in overrides.items():
        name, _, part = dotted.partition(".")
        if name not in known:
            raise InputError(f"The processor has no setting {name!r}: choose from {', '.join(sorted(known))}.")
        if part:
            whole = resolved.get(name) or getattr(processor.image_processor, name, None)
            value = _given(whole) | {part: value}
        resolved[name] = value
    return resolved


def image_settings(processor: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides how an image is resized. Some processors keep a part of it outside their image processor."""
    outer = {"spatial_merge_size": getattr(processor, "spatial_merge_size", 1)}
    return outer | dict(processor.image_processor.to_dict()) | dict(overrides)


def setting_names(processor: Any) -> set[str]:
    """The image settings that can be overridden."""
    return set(processor.image_processor.valid_kwargs.__annotations__) - {"return_tensors", "device"}


def _kind(name: str) -> tuple[object, ...]:
    """Processors of one kind have the same settings, mean the same by `size`, and feed towers of one fixed size."""
    processor = load_processor(locate(name))
    images = processor.image_processor
    size = _given(images.size)
    return setting_names(processor), set(size), size.get("height"), _given(getattr(images, "crop_size", None))


def _given(setting: Any) -> dict[str, Any]:
    return {key: value for key, value in dict(setting or {}).items() if value is not None}


def _has_image_settings(files: ModelFiles) -> bool:
    return any(map(files.has, IMAGE_SETTINGS))
