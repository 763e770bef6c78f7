"""The memory of one trigger's gradient step at real model sizes, counted with fake tensors. It needs no GPU.

python benchmarks/memory.py [MODEL ...]
"""

import sys
import weakref
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import torch
import transformers as hf
from accelerate import init_empty_weights
from support.published import published_processor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sif.local.memory import use_gradient_checkpointing
from sif.local.vlm import VLM

PHOTO = (4000, 3000)
PROMPT = "Describe this image in detail."
ANSWERS = 2
ANSWER_TOKENS = 96
LIMIT = 24e9


def transformer(layers, hidden, intermediate, heads, **more):
    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "num_attention_heads": heads}
    return {"num_hidden_layers": layers} | sizes | more


def mrope(*sections, **more):
    return {"rope_type": "default", "rope_theta": 1e6, "mrope_section": list(sections)} | more


CLIP = transformer(24, 1024, 4096, 16, model_type="clip_vision_model", image_size=336, patch_size=14)
SIGLIP = transformer(27, 1152, 4304, 16, patch_size=14)
QWEN2 = transformer(28, 3584, 18944, 28, num_key_value_heads=4, vocab_size=152064)
LLAMA3 = transformer(32, 4096, 14336, 32, num_key_value_heads=8)

# A family, and where its configuration differs from the defaults of transformers.
MODELS = {
    "LLaVA-1.5-7B": ("llava", {"vision_config": CLIP, "text_config": {"model_type": "llama", "vocab_size": 32064}}),
    "LLaVA-NeXT-7B": ("llava_next", {"vision_config": CLIP, "text_config": LLAMA3 | {"model_type": "mistral"}}),
    "Qwen2.5-VL-7B": (
        "qwen2_5_vl",
        {"vision_config": {"hidden_size": 1280}, "text_config": QWEN2 | {"rope_parameters": mrope(16, 24, 24)}},
    ),
    "Qwen3-VL-8B": (
        "qwen3_vl",
        {
            "vision_config": {"out_hidden_size": 4096},
            "text_config": transformer(36, 4096, 12288, 32, num_key_value_heads=8, rope_parameters=mrope(24, 20, 20)),
        },
    ),
    "Qwen3.5-9B": ("qwen3_5", {"vision_config": {"out_hidden_size": 4096}}),
    "InternVL3-8B": ("internvl", {"text_config": QWEN2 | {"model_type": "qwen2"}, "tie_word_embeddings": False}),
    "Gemma-3-4B": (
        "gemma3",
        {
            "vision_config": SIGLIP | {"image_size": 896, "vision_use_head": False},
            "text_config": transformer(34, 2560, 10240, 8, sliding_window=1024),
        },
    ),
    "Gemma-4-E4B": (
        "gemma4",
        {
            "vision_config": {"use_clipped_linears": True},
            "audio_config": {},
            "text_config": transformer(42, 2560, 10240, 8, num_key_value_heads=2, num_kv_shared_layers=18),
        },
    ),
    "Idefics3-8B": (
        "smolvlm",
        {
            "vision_config": SIGLIP | {"image_size": 364},
            "text_config": LLAMA3 | {"model_type": "llama", "vocab_size": 128259},
        },
    ),
    "Ministral-3-8B": (
        "mistral3",
        {
            "text_config": LLAMA3 | {"model_type": "mistral", "num_hidden_layers": 34, "vocab_size": 131072},
            "tie_word_embeddings": False,
        },
    ),
    "GLM-4.1V-9B": ("glm4v", {"text_config": {"rope_parameters": mrope(8, 12, 12, partial_rotary_factor=0.5)}}),
    "Llama-3.2-11B-Vision": ("mllama", {"vision_config": {"image_size": 560}}),
}


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made in a block hold at once, whether they are real or fake."""

    def __init__(self, existing):
        super().__init__()
        self.counted = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)
        self.held = 0
        self.peak = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*_with_masks_as_indices(operation, args), **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()) not in self.counted:
                self.counted.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


def _with_masks_as_indices(operation, args):
    """A fake tensor cannot be indexed by a mask, whose values decide the result's shape."""
    if operation is not torch.ops.aten.index.Tensor or not isinstance(args[0], FakeTensor):
        return args
    indices = []
    for index in args[1]:
        is_mask = index is not None and index.dtype == torch.bool
        indices += index.nonzero().unbind(1) if is_mask else [index]
    return args[0], indices


def published_model(family, settings):
    """A fake model of a real size, with its family's real image settings."""
    tiny, processor = published_processor(family)
    tokens = {name: value for name, value in vars(tiny).items() if name.endswith(("token_id", "token_index"))}
    return fake_model(type(tiny)(**settings, **tokens), processor)


def fake_model(config, processor):
    """Only the weights, and what is computed from them, are fake. Tokens and grids keep their values."""
    with init_empty_weights(include_buffers=False):
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    with FakeTensorMode(allow_non_fake_inputs=True):
        weights = {name: torch.empty(weight.shape, dtype=weight.dtype) for name, weight in model.named_parameters()}
    model.load_state_dict(weights, strict=False, assign=True)
    model.tie_weights()
    return VLM(model.eval().requires_grad_(False), processor)


def step_bytes(vlm):
    """The peak of a forward and a backward pass from the pixels to each answer's loss, beyond the weights."""
    width, height = vlm.trigger_size(PHOTO)
    tokens, _ = vlm.pad([vlm.tokenize("a") * ANSWER_TOKENS])
    with PeakMemory(vlm.model.parameters()) as memory:
        pixels = torch.full((3, height, width), 128.0, requires_grad=True)
        inputs = vlm.encode([PROMPT], [pixels])
        losses = [cross_entropy(vlm.logits(inputs, tokens)[0].float(), tokens[0]) for _ in range(ANSWERS)]
        torch.autograd.grad(sum(losses), inputs.tensors["pixel_values"])
    return memory.peak


def main(names):
    """Print the table. True if every model fits, with checkpointing or without."""
    print("| Model | Parameters | Trigger | Weights | With a step | With checkpointing |\n" + "|---" * 6 + "|")
    fits = []
    for name in names:
        vlm = published_model(*MODELS[name])
        weights = sum(weight.nbytes for weight in vlm.model.parameters())
        plain = weights + step_bytes(vlm)
        use_gradient_checkpointing(vlm.model)
        checkpointed = weights + step_bytes(vlm)
        trigger = "×".join(map(str, vlm.trigger_size(PHOTO)))
        sizes = " | ".join(f"{size / 1e9:.1f} GB" for size in (weights, plain, checkpointed))
        print(f"| {name} | {vlm.model.num_parameters() / 1e9:.1f}B | {trigger} | {sizes} |", flush=True)
        fits.append(min(plain, checkpointed) <= LIMIT)
    return all(fits)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or MODELS))
