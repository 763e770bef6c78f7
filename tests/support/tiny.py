"""Tiny random models of the real architectures, with their real processors."""

import json

import torch
import transformers as hf

from sif.local.tiny import IDS, SQUARE, VISION, llava, save_random, template, text, tokenizer

FAMILIES = ["llava", "llava_next", "qwen2_5_vl", "qwen3_vl", "internvl", "gemma3", "smolvlm"]
# Only the adapter's own tests run on these, to keep the suite quick.
MORE_FAMILIES = ["qwen3_5", "qwen3_vl_moe", "mllama", "llama4", "gemma4", "gemma4_unified", "mistral3", "glm4v"]

ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 2, 2]}
THINKING = "{% if add_generation_prompt %}<think>{% if enable_thinking is false %}</think>{% endif %}{% endif %}"


def with_tokens(*special, **named):
    """The tiny tokenizer, with more special tokens in the rows that the logits have to spare."""
    extended = tokenizer(**named)
    extended.add_tokens(list(special), special_tokens=True)
    return extended


def qwen(kind, ending="", **language):
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 48,
        "patch_size": 4,
    }
    if kind == "Qwen2_5_VL":
        vision |= {"window_size": 16, "fullatt_block_indexes": [1]}
    elif kind == "Qwen3_5":
        vision |= {"num_position_embeddings": 64}
    else:
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
    config = getattr(hf, f"{kind}Config")(
        vision_config=vision,
        text_config=text(rope_parameters=ROPE) | language,
        image_token_id=IDS["<image>"],
        video_token_id=IDS["<video>"],
        vision_start_token_id=IDS["<|vision_start|>"],
        vision_end_token_id=IDS["<|vision_end|>"],
    )
    return config, (hf.Qwen2_5_VLProcessor if kind == "Qwen2_5_VL" else hf.Qwen3VLProcessor)(
        hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 256, "longest_edge": 1600}),
        tokenizer(image_token="<image>", video_token="<video>"),
        (hf.Qwen2VLVideoProcessor if kind == "Qwen2_5_VL" else hf.Qwen3VLVideoProcessor)(),
        chat_template=template("<|vision_start|><image><|vision_end|>") + ending,
    )


def qwen3_5():
    return qwen(
        "Qwen3_5",
        THINKING,
        layer_types=["linear_attention", "full_attention"],
        num_hidden_layers=2,
        rope_parameters=ROPE | {"partial_rotary_factor": 1.0},
        linear_key_head_dim=12,
        linear_value_head_dim=12,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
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


def mllama():
    config = hf.MllamaConfig(
        vision_config=VISION
        | {
            "image_size": 32,
            "patch_size": 8,
            "num_global_layers": 1,
            "intermediate_layers_indices": [0],
            "vision_output_dim": 64,
        },
        text_config=text(cross_attention_layers=[1]),
        image_token_index=IDS["<image>"],
    )
    images = hf.MllamaImageProcessor(size=SQUARE)
    return config, hf.MllamaProcessor(images, tokenizer(image_token="<image>"), "<s>" + template("<image>"))


def llama4():
    tokens = with_tokens(
        "<|image|>", "<|image_start|>", "<|image_end|>", "<|patch|>", "<|tile_x_separator|>", "<|tile_y_separator|>"
    )
    projector = {"intermediate_size": 128, "projector_input_dim": 48, "projector_output_dim": 48}
    config = hf.Llama4Config(
        vision_config=VISION | projector | {"image_size": 32, "patch_size": 8, "vision_output_dim": 48},
        text_config=text(intermediate_size_mlp=96, num_local_experts=2, no_rope_layer_interval=2),
        image_token_index=tokens.convert_tokens_to_ids("<|patch|>"),
    )
    images = hf.Llama4ImageProcessor(size=SQUARE, max_patches=4)
    return config, hf.Llama4Processor(images, tokens, patch_size=8, chat_template="<s>" + template("<|image|>"))


def gemma4(kind, vision, **language):
    audio = {"audio_token": "<|audio|>", "boa_token": "<boa>", "eoa_token": "<eoa>"}
    tokens = with_tokens("<|video|>", image_token="<image>", boi_token="<boi>", eoi_token="<eoi>", **audio)
    patches = {"patch_size": 2, "pooling_kernel_size": 2}
    layers = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention", "full_attention"]}
    config = getattr(hf, f"{kind}Config")(
        vision_config=vision | patches,
        text_config=text(global_head_dim=16, **layers, **language),
        image_token_id=IDS["<image>"],
        boi_token_id=IDS["<boi>"],
        eoi_token_id=IDS["<eoi>"],
        video_token_id=tokens.convert_tokens_to_ids("<|video|>"),
        audio_token_id=tokens.audio_token_id,
    )
    return config, getattr(hf, f"{kind}Processor")(
        getattr(hf, f"{kind}AudioFeatureExtractor")(),
        getattr(hf, f"{kind}ImageProcessor")(max_soft_tokens=70, **patches),
        tokens,
        getattr(hf, f"{kind}VideoProcessor")(),
        chat_template="<s>" + template("<image>"),
    )


def gemma4_with_encoder():
    vision = VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 128}
    per_layer = {"vocab_size_per_layer_input": text()["vocab_size"], "hidden_size_per_layer_input": 8}
    return gemma4("Gemma4", vision, num_kv_shared_layers=1, **per_layer)


def mistral3():
    config = hf.Mistral3Config(
        vision_config=hf.PixtralVisionConfig(**VISION, image_size=64, patch_size=4),
        text_config=hf.MistralConfig(**text()),
        image_token_index=IDS["<image>"],
    )
    return config, hf.PixtralProcessor(
        hf.PixtralImageProcessor(size={"longest_edge": 48}, patch_size=4),
        tokenizer(),
        patch_size=4,
        spatial_merge_size=2,
        chat_template="<s>Today is {{ strftime_now('%Y-%m-%d') }}. " + template("<image>"),
        image_token="<image>",
        image_break_token="<boi>",
        image_end_token="<eoi>",
    )


def glm4v():
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 48}
    config = hf.Glm4vConfig(
        vision_config=vision | {"patch_size": 4, "image_size": 32},
        text_config=text(rope_parameters=ROPE),
        image_token_id=IDS["<image>"],
        video_token_id=IDS["<video>"],
        image_start_token_id=IDS["<boi>"],
        image_end_token_id=IDS["<eoi>"],
    )
    return config, hf.Glm4vProcessor(
        hf.Glm4vImageProcessor(patch_size=4, size={"shortest_edge": 256, "longest_edge": 3200}),
        tokenizer(image_token="<image>", video_token="<video>"),
        hf.Glm4vVideoProcessor(),
        chat_template=template("<boi><image><eoi>"),
    )


BUILDERS = {
    "llava": llava,
    "llava_next": lambda: llava("LlavaNext", image_grid_pinpoints=[[32, 64], [64, 32], [64, 64]]),
    "qwen2_5_vl": lambda: qwen("Qwen2_5_VL"),
    "qwen3_vl": lambda: qwen("Qwen3VL"),
    "qwen3_vl_moe": lambda: qwen("Qwen3VLMoe", num_experts=8, num_experts_per_tok=2, moe_intermediate_size=48),
    "qwen3_5": qwen3_5,
    "internvl": internvl,
    "gemma3": gemma3,
    "gemma4": gemma4_with_encoder,
    "gemma4_unified": lambda: gemma4("Gemma4Unified", {"mm_embed_dim": 48, "output_proj_dims": 48}),
    "smolvlm": smolvlm,
    "mllama": mllama,
    "llama4": llama4,
    "mistral3": mistral3,
    "glm4v": glm4v,
}


def save_tiny(family, folder, seed=0):
    config, processor = BUILDERS[family]()
    torch.manual_seed(seed)
    save_random(config, processor, folder)
    return str(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_adapter(base, folder, **settings):
    """A LoRA adapter that changes the answers, as PEFT saves it. Returns the adapted model."""
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(hf.AutoModelForImageTextToText.from_pretrained(base), config)
    adapted.save_pretrained(folder)
    return adapted.eval()
