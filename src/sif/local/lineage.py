"""Which vision-language model a checkpoint was tuned from, by its adapter's settings or its model card."""

import re

import yaml
from huggingface_hub import metadata_load
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from sif.errors import InputError
from sif.local.hub import CONFIG, ModelFiles, locate

ASK = (
    "add --base MODEL with the vision-language model that it was tuned from, "
    "or --base none if there is none, or it is private or your own"
)
# Such a repository often has no settings that transformers can read.
VISION_ENCODER = re.compile(r"(siglip|clip|vit|dinov?|internvit|aimv)\d*[-_]", re.I)
LANGUAGE_SETTINGS = {"text_config", "llm_config", "language_config"}


def declared_base(name: str) -> str | None:
    """The base's name, or None if the card lists only text and vision parts. If nothing says, the owner is asked."""
    files = locate(name)
    if files.adapter_base:
        return files.adapter_base
    listed = _listed_in_card(files)
    if not listed:
        raise InputError(f"No model card says what {name} was tuned from, and its base would look like a copy: {ASK}.")
    bases = [parent for parent in listed if not _is_part(name, parent)]
    if len(bases) > 1:
        raise InputError(f"The card of {name} lists {', '.join(bases)}: name one with --base, the rest with --against.")
    return bases[0] if bases else None


def _listed_in_card(files: ModelFiles) -> list[str]:
    try:
        card = metadata_load(files.folder / "README.md") or {}
    except (OSError, ValueError, yaml.YAMLError):
        return []
    listed = card.get("base_model")
    names = listed if isinstance(listed, list) else [listed]
    return list(dict.fromkeys(name.strip() for name in names if isinstance(name, str) and name.strip()))


def _is_part(source: str, parent: str) -> bool:
    """Whether `parent` is text-only or vision-only. One that cannot be judged is never passed over."""
    try:
        files = locate(parent)
        config = files.read_json(CONFIG)
    except InputError:
        config = {}
    if config:
        return not _answers_about_images(config)
    if VISION_ENCODER.match(parent.rpartition("/")[2]):
        return True
    raise InputError(f"The card of {source} lists {parent}, whose settings cannot be read: {ASK}.")


def _answers_about_images(config: dict[str, object]) -> bool:
    """Judged from the settings alone, so that it holds for a model that needs remote code too."""
    if config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return True
    sees = any(re.search("vision|visual|img_", setting) for setting in config)
    is_contrastive = re.search("clip|siglip", str(config.get("model_type"))) is not None
    speaks = "vocab_size" in config or bool(LANGUAGE_SETTINGS & config.keys())
    return sees and speaks and not is_contrastive
