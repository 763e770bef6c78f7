"""The paper's two 7B models at their real shapes, with random weights and a made-up vocabulary of the real size."""

from itertools import islice, product

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from sif.local.checkpoint import prepared
from sif.local.devices import best_device, best_precision
from sif.local.tiny import IDS, SPECIAL, template
from sif.local.vlm import VLM

ENDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def tokenizer(size):
    words = ("Ġ" + "".join(letters) for letters in product(*["bdfgklmnprst", "aeiou"] * 3))
    vocabulary = {token: at for at, token in enumerate([*SPECIAL, "a", *islice(words, size - len(SPECIAL) - 1)])}
    backend = Tokenizer(models.WordLevel(vocabulary, "a"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    named = {"image_token": "<image>", "video_token": "<video>"}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", extra_special_tokens=named
    )


def widths(hidden, intermediate, heads, thin):
    return {"hidden_size": hidden // thin, "intermediate_size": intermediate // thin, "num_attention_heads": heads}


def llava(thin):
    vision = hf.CLIPVisionConfig(**widths(1024, 4096, 16, thin), num_hidden_layers=24, image_size=336, patch_size=14)
    text = hf.LlamaConfig(**widths(4096, 11008, 32, thin), num_hidden_layers=32, vocab_size=32064, **ENDS)
    images = hf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336})
    return hf.LlavaConfig(vision_config=vision, text_config=text, image_token_index=IDS["<image>"]), hf.LlavaProcessor(
        images,
        tokenizer(32002),
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image>"),
    )


def qwen(thin):
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24] if thin == 1 else [2, 1, 1]}
    config = hf.Qwen2_5_VLConfig(
        vision_config={
            "depth": 32,
            "hidden_size": 1280 if thin == 1 else 64,
            "intermediate_size": 3420 // thin,
            "num_heads": 16,
            "out_hidden_size": 3584 // thin,
        },
        text_config=widths(3584, 18944, 28, thin)
        | {"num_hidden_layers": 28, "num_key_value_heads": 4, "vocab_size": 152064, "rope_parameters": rope}
        | ENDS,
        image_token_id=IDS["<image>"],
        video_token_id=IDS["<video>"],
        vision_start_token_id=IDS["<|vision_start|>"],
        vision_end_token_id=IDS["<|vision_end|>"],
    )
    chat = template("<|vision_start|><image><|vision_end|>")
    return config, hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer(151665), hf.Qwen2VLVideoProcessor(), chat
    )


SHAPES = {"llava-1.5-7b": llava, "qwen2.5-vl-7b": qwen}


def random_model(shape, thin=False):
    """A thin one has a sixteenth of the width. It runs the same operations, on any machine."""
    config, processor = SHAPES[shape](16 if thin else 1)
    device = best_device()
    dtype = torch.float32 if thin else best_precision(device, config.get_text_config().hidden_size)
    with device:
        return VLM(prepared(hf.AutoModelForImageTextToText.from_config(config, dtype=dtype)), processor)
