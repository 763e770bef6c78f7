"""The count of a step's memory with fake tensors."""

import memory
import pytest
import torch
import transformers
from support.tiny import BUILDERS

from sif.local.vlm import VLM


def test_fake_tensors_count_what_real_ones_hold():
    config, processor = BUILDERS["llava"]()
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    real = memory.step_bytes(VLM(model.eval().requires_grad_(False), processor))
    assert memory.step_bytes(memory.fake_model(config, processor)) == pytest.approx(real, rel=0.05)


def test_a_12_megapixel_photo_fits_24_gb_for_a_model_that_would_cut_it_into_13_tiles():
    vlm = memory.published_model(*memory.MODELS["InternVL3-8B"])
    weights = sum(weight.nbytes for weight in vlm.model.parameters())
    assert 15e9 < weights < weights + memory.step_bytes(vlm) < memory.LIMIT
