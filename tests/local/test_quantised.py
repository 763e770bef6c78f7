"""Tiny checkpoints in the formats that other packages read. Each test needs its package."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.fakes import picture
from support.tiny import edit_json, llava, save_random, text

from sif.local.vlm import VLM

GROUP = 128
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
PLAIN = ["lm_head", "model.vision_tower", "model.multi_modal_projector"]


def packed(values, order=range(8)):
    """Eight 4-bit values of each row in an int32."""
    shifts = 4 * torch.arange(8)
    return (values.unflatten(1, (-1, 8))[..., list(order)].long() << shifts).sum(-1).to(torch.int32)


def four_bits(weight):
    """(inputs, outputs) levels around 8, and the (groups, outputs) scales."""
    groups = weight.T.unflatten(0, (-1, GROUP))
    scales = groups.abs().amax(1, keepdim=True) / 7
    return (groups / scales).round().flatten(0, 1) + 8, scales[:, 0].half()


def awq(weight):
    levels, scales = four_bits(weight)
    return {"qweight": packed(levels, AWQ_ORDER), "qzeros": packed(torch.full_like(scales, 8)), "scales": scales}


def gptq(weight):
    levels, scales = four_bits(weight)
    zeros = packed(torch.full_like(scales, 7))  # stored less one
    groups = (torch.arange(len(levels)) // GROUP).int()
    return {"qweight": packed(levels.T).T, "qzeros": zeros, "scales": scales, "g_idx": groups}


def fp8(weight):
    scales = weight.abs().amax(1, keepdim=True) / 448
    return {"weight": (weight / scales).to(torch.float8_e4m3fn), "weight_scale": scales}


FP8_SCHEME = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "strategy": "channel"}}
FORMATS = {
    "awq": ("gptqmodel", awq, {"bits": 4, "group_size": GROUP, "version": "gemm", "modules_to_not_convert": PLAIN}),
    "gptq": (
        "gptqmodel",
        gptq,
        {"bits": 4, "group_size": GROUP, "block_name_to_quantize": "model.language_model.layers"},
    ),
    "compressed-tensors": (
        "compressed_tensors",
        fp8,
        {
            "format": "float-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": FP8_SCHEME},
            "ignore": [f"re:{name}.*" for name in PLAIN],
        },
    ),
}


def logits(folder):
    vlm = VLM.load(str(folder))
    inputs = vlm.encode(["What is it?"], [picture(0)])
    assert vlm.generate(inputs, 2)[0]
    return vlm.logits(inputs, vlm.pad([[200, 310, 420]])[0]).float().flatten()


@pytest.mark.parametrize("method", FORMATS)
def test_a_quantised_checkpoint_answers_like_its_source(tmp_path, method):
    package, quantise, settings = FORMATS[method]
    pytest.importorskip(package)
    config, processor = llava()
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
    config.text_config = transformers.LlamaConfig(**text(**sizes))
    torch.manual_seed(0)
    save_random(config, processor, tmp_path)
    source = logits(tmp_path)

    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "model.safetensors").items()}
    for name in [name for name in weights if "language_model" in name and name.endswith("_proj.weight")]:
        for part, tensor in quantise(weights.pop(name)).items():
            weights[name.removesuffix("weight") + part] = tensor.contiguous()
    save_file(weights, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": method} | settings)
    assert 0.9 < torch.cosine_similarity(logits(tmp_path), source, 0) < 1
