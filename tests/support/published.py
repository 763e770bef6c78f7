"""Each family's processor with the image settings that its published checkpoints have, around a tiny tokenizer."""

from support.tiny import BUILDERS


def square(edge):
    return {"height": edge, "width": edge}


def area(least, most):
    return {"shortest_edge": least, "longest_edge": most}


CLIP = {"size": {"shortest_edge": 336}, "crop_size": square(336)}
QWEN3 = {"patch_size": 16, "size": area(65536, 16777216)}

# The image processor's settings, and those of the processor around it.
SETTINGS = {
    "llava": (CLIP, {"patch_size": 14}),
    "llava_next": (CLIP, {"patch_size": 14}),
    "qwen2_5_vl": ({"size": area(3136, 12845056)}, {}),
    "qwen3_vl": (QWEN3, {}),
    "qwen3_vl_moe": (QWEN3, {}),
    "qwen3_5": (QWEN3, {}),
    "internvl": ({"size": square(448)}, {"image_seq_length": 256}),
    "gemma3": ({"size": square(896)}, {"full_image_sequence": f"\n\n<boi>{'<image>' * 256}<eoi>\n\n"}),
    "gemma4": ({}, {}),
    "gemma4_unified": ({}, {}),
    "smolvlm": ({"size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}}, {"image_seq_len": 169}),
    "mllama": ({"size": square(560)}, {}),
    "llama4": ({}, {"patch_size": 14}),
    "mistral3": ({"size": {"longest_edge": 1540}, "patch_size": 14}, {"patch_size": 14}),
    "glm4v": ({"size": area(12544, 9633792)}, {}),
}


def published_processor(family):
    """A tiny configuration, which has the tokenizer's special tokens, and the processor."""
    config, processor = BUILDERS[family]()
    image_settings, outer_settings = SETTINGS[family]
    processor.image_processor = type(processor.image_processor)(**image_settings)
    vars(processor).update(outer_settings)
    return config, processor
