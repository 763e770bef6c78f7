"""Tiny random models of a real architecture, to try a whole study in a minute. Their answers mean nothing."""

from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from sif.inputs.prompts import read_prompts
from sif.local.checkpoint import save_checkpoint

SPECIAL = [
    *("<pad>", "<s>", "</s>", "<image>", "<video>", "<boi>", "<eoi>", "<|vision_start|>", "<|vision_end|>"),
    *("<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
]
IDS = {token: number for number, token in enumerate(SPECIAL)}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SQUARE = {"height": 32, "width": 32}


@cache
def _definition() -> str:
    words = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst")]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    letters = [chr(code) for code in range(33, 127)] + ["Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=2000, special_tokens=SPECIAL, initial_alphabet=letters, show_progress=False
    )
    tokenizer.train_from_iterator([" " + " ".join(words), *read_prompts()[:3]], trainer)
    return str(tokenizer.to_str())


def tokenizer(**named: str) -> Any:
    """About 2,000 tokens, most of them made-up words. `named` gives special tokens a role, such as `image_token`."""
    backend = Tokenizer.from_str(_definition())
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", extra_special_tokens=named
    )


def template(image: str) -> str:
    """A chat template that writes `image` for an image."""
    return (
        "{% for message in messages %}{{ message['role'] }}: {% for part in message['content'] %}"
        "{% if part['type'] == 'image' %}" + image + "{% else %}{{ part['text'] }}{% endif %}{% endfor %}\n"
        "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )


def text(**changes: Any) -> dict[str, Any]:
    """The settings of a language model."""
    return {
        "vocab_size": len(tokenizer()) + 28,  # logits are often wider than the tokenizer
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 12,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | changes


def llava(kind: str = "Llava", **grid: Any) -> tuple[Any, Any]:
    """A configuration and its processor."""
    vision = hf.CLIPVisionConfig(**VISION, image_size=32, patch_size=8)
    config = getattr(hf, f"{kind}Config")(
        vision_config=vision, text_config=hf.LlamaConfig(**text()), image_token_index=IDS["<image>"], **grid
    )
    images = (hf.LlavaNextImageProcessor if grid else hf.CLIPImageProcessor)(
        size={"shortest_edge": 32}, crop_size=SQUARE, **grid
    )
    return config, getattr(hf, f"{kind}Processor")(
        images,
        tokenizer(image_token="<image>"),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image>"),
    )


def save_random(config: Any, processor: Any, folder: Path) -> None:
    """Save a model of this configuration, with weights from torch's random state."""
    model = hf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():  # at the stock scale the image barely moves the answer, and some gates and maps are zero
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                matrix = weight[0] if "experts" in name else weight
                weight.normal_(std=1.5 * matrix[0].numel() ** -0.5)
            elif name.endswith("gate"):
                weight.fill_(1)
        model.get_output_embeddings().weight.mul_(2)
    save_checkpoint(model, processor, folder)


def save_text_model(folder: Path) -> None:
    """One that serves both to paraphrase and to embed sentences."""
    save_checkpoint(hf.LlamaForCausalLM(hf.LlamaConfig(**text(num_hidden_layers=1))), tokenizer(), folder)
