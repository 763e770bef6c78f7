"""Tiny random models of the real architectures, with their real processors."""

from functools import cache
from itertools import product

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from sif.prompts import read_prompts

FAMILIES = ["llava", "llava_next", "qwen2_5_vl", "qwen3_vl", "internvl", "gemma3", "smolvlm"]
SPECIAL = [
    *("<pad>", "<s>", "</s>", "<image>", "<video>", "<boi>", "<eoi>", "<|vision_start|>", "<|vision_end|>"),
    *("<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
]
IDS = {token: number for number, token in enumerate(SPECIAL)}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SQUARE = {"height": 32, "width": 32}


@cache
def _definition():
    words = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst")]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    letters = [chr(code) for code in range(33, 127)] + ["Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=2000, special_tokens=SPECIAL, initial_alphabet=letters, show_progress=False
    )
    tokenizer.train_from_iterator([" " + " ".join(words), *read_prompts()[:3]], trainer)
    return tokenizer.to_str()


def tokenizer(**named):
    backend = Tokenizer.from_str(_definition())
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", extra_special_tokens=named
    )


def template(image):
    return (
        "{% for message in messages %}{{ message['role'] }}: {% for part in message['content'] %}"
        "{% if part['type'] == 'image' %}" + image + "{% else %}{{ part['text'] }}{% endif %}{% endfor %}\n"
        "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )


def text(**changes):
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


def llava(next=False):
    kind = "LlavaNext" if next else "Llava"
    grid = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]} if next else {}
    vision = hf.CLIPVisionConfig(**VISION, image_size=32, patch_size=8)
    config = getattr(hf, f"{kind}Config")(
        vision_config=vision, text_config=hf.LlamaConfig(**text()), image_token_index=IDS["<image>"], **grid
    )
    images = (hf.LlavaNextImageProcessor if next else hf.CLIPImageProcessor)(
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


def qwen(version):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 2, 2]}
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 48,
        "patch_size": 4,
    }
    if version == "2_5_":
        vision |= {"window_size": 16, "fullatt_block_indexes": [1]}
    else:
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
    config = getattr(hf, f"Qwen{version}VLConfig")(
        vision_config=vision,
        text_config=text(rope_parameters=rope),
        image_token_id=IDS["<image>"],
        video_token_id=IDS["<video>"],
        vision_start_token_id=IDS["<|vision_start|>"],
        vision_end_token_id=IDS["<|vision_end|>"],
    )
    return config, getattr(hf, f"Qwen{version}VLProcessor")(
        hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 256, "longest_edge": 1600}),
        tokenizer(image_token="<image>", video_token="<video>"),
        (hf.Qwen2VLVideoProcessor if version == "2_5_" else hf.Qwen3VLVideoProcessor)(),
        chat_template=template("<|vision_start|><image><|vision_end|>"),
    )


def internvl():
    config = hf.InternVLConfig(
        vision_config=VISION | {"image_size": 32, "patch_size": 8},
        text_config=hf.Qwen2Config(**text()),
        image_token_id=IDS["<image>"],
        image_seq_length=4,
    )
    return config, hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size=SQUARE, max_patches=3),
        tokenizer(
            start_image_token="<boi>", end_image_token="<eoi>", context_image_token="<image>", video_token="<video>"
        ),
        hf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=template("<image>"),
    )


def gemma3():
    config = hf.Gemma3Config(
        vision_config=VISION | {"image_size": 32, "patch_size": 8},
        text_config=text(sliding_window=24, layer_types=["sliding_attention", "full_attention", "sliding_attention"]),
        mm_tokens_per_image=4,
        image_token_index=IDS["<image>"],
        boi_token_index=IDS["<boi>"],
        eoi_token_index=IDS["<eoi>"],
    )
    named = tokenizer(image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    return config, hf.Gemma3Processor(
        hf.Gemma3ImageProcessor(size=SQUARE), named, template("<boi>"), image_seq_length=4
    )


def smolvlm():
    config = hf.SmolVLMConfig(
        vision_config=VISION | {"image_size": 32, "patch_size": 4},
        text_config=hf.LlamaConfig(**text()),
        image_token_id=IDS["<image>"],
        scale_factor=2,
        pad_token_id=0,
    )
    images = hf.SmolVLMImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    return config, hf.SmolVLMProcessor(images, tokenizer(), hf.SmolVLMVideoProcessor(), 16, template("<image>"))


def save_tiny(family, folder, seed=0):
    config, processor = {
        "llava": llava,
        "llava_next": lambda: llava(next=True),
        "qwen2_5_vl": lambda: qwen("2_5_"),
        "qwen3_vl": lambda: qwen("3"),
        "internvl": internvl,
        "gemma3": gemma3,
        "smolvlm": smolvlm,
    }[family]()
    torch.manual_seed(seed)
    model = hf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():  # at the stock scale the image barely moves the answer, and Gemma's projector is zero
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(std=1.5 * weight[0].numel() ** -0.5)
        model.get_output_embeddings().weight.mul_(2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
