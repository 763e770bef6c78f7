"""Tiny random models of the real architectures, with their real processors."""

import torch
import transformers as hf

from sif.local.tiny import IDS, SQUARE, VISION, llava, save_random, template, text, tokenizer

FAMILIES = ["llava", "llava_next", "qwen2_5_vl", "qwen3_vl", "internvl", "gemma3", "smolvlm"]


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
        "llava_next": lambda: llava("LlavaNext", image_grid_pinpoints=[[32, 64], [64, 32], [64, 64]]),
        "qwen2_5_vl": lambda: qwen("2_5_"),
        "qwen3_vl": lambda: qwen("3"),
        "internvl": internvl,
        "gemma3": gemma3,
        "smolvlm": smolvlm,
    }[family]()
    torch.manual_seed(seed)
    save_random(config, processor, folder)
    return str(folder)
