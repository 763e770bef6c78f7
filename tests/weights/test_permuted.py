"""A copy whose neurons are permuted hides from `compare`, which says so, and not from `verify`."""

import shutil

import pytest
import torch
from support.fakes import picture
from transformers import AutoModelForImageTextToText, AutoProcessor

import sif
from sif.commands.demo import ONE_TILE, SOURCE
from sif.local.vlm import VLM

WRITERS = ("o_proj", "down_proj", "out_proj", "fc2", "patch_embedding")  # their rows are the residual stream


def permute_mlps(model):
    for mlp in (module for name, module in model.named_modules() if name.endswith(".mlp")):
        *first, last = (layer for layer in mlp.children() if isinstance(layer, torch.nn.Linear))
        order = torch.randperm(last.in_features)
        last.weight.data = last.weight[:, order]
        for weight in (weight for layer in first for weight in layer.parameters()):
            weight.data = weight[order]


def permute_stream(module, width):
    """Returns the residual stream's new order."""
    order = torch.randperm(width)
    for name, weight in module.named_parameters():
        layer = name.rpartition(".")[0]
        if layer.endswith(WRITERS) or "norm" in layer:
            weight.data = weight[order]
        elif not name.endswith("bias"):
            weight.data = weight[:, order]
    return order


@torch.no_grad()
def save_permuted(name, folder, streams):
    """A SmolVLM with its MLPs' neurons in another order, and perhaps both its residual streams too."""
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype="auto")
    permute_mlps(model)
    if streams:
        vision_width = model.config.vision_config.hidden_size
        vision_order = permute_stream(model.model.vision_model, vision_width)
        text_order = permute_stream(model.model.text_model, model.config.text_config.hidden_size)
        if model.lm_head.weight is not model.get_input_embeddings().weight:
            model.lm_head.weight.data = model.lm_head.weight[:, text_order]
        connector = model.model.connector.modality_projection.proj.weight
        connector.data = connector[text_order].unflatten(1, (-1, vision_width))[..., vision_order].flatten(1)
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(name).save_pretrained(folder)
    return str(folder)


def logits(name):
    vlm = VLM.load(name)
    return vlm.logits(vlm.encode(["What is this?"], [picture(0)]), torch.arange(20, 30)[None])


@pytest.mark.parametrize(("streams", "finding"), [(False, "related"), (True, "no match")])
def test_a_permuted_copy_answers_alike_and_is_not_cleared(tiny, tmp_path, streams, finding):
    copy = save_permuted(tiny("smolvlm"), tmp_path / "copy", streams)
    torch.testing.assert_close(logits(copy), logits(tiny("smolvlm")), atol=1e-3, rtol=0)
    result = sif.compare(tiny("smolvlm"), copy)
    assert result.finding == finding
    assert any("clears no one" in note and "sif verify" in note for note in result.notes) == streams


@pytest.mark.real
def test_the_triggers_find_a_real_copy_that_its_weights_hide(cli, example_set, tmp_path, monkeypatch):
    # In bfloat16, summing in another order changes some words, and eleven light triggers have little to spare.
    monkeypatch.setenv("SIF_PRECISION", "float32")
    copy = save_permuted(SOURCE, tmp_path / "copy", streams=True)
    printed = cli("compare", SOURCE, copy).out
    assert "Finding: no match" in printed and "clears no one" in printed
    fingerprints = shutil.copytree(example_set, tmp_path / "set")
    assert sif.verify(fingerprints, copy, out=tmp_path / "run", processor=ONE_TILE).verdict == "derived"
