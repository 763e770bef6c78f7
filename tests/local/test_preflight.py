import gc

import pytest
import torch
from support.fakes import picture

from sif.errors import InputError, SifError
from sif.local.batches import in_batches
from sif.local.checkpoint import identify, load_checkpoint
from sif.local.preflight import check_can_answer, check_source
from sif.local.vlm import VLM


@pytest.fixture
def vlm(tiny):
    return VLM.load(tiny())


def projector(vlm):
    return vlm.model.base_model.multi_modal_projector


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (lambda output: output.detach(), "No gradient reaches"),
        (lambda output: 0 * output, "No gradient reaches"),
        (lambda output: output + (output - output.detach()).abs().sqrt(), "not finite"),
        (lambda output: output - output.detach(), "does not move"),
    ],
    ids=["cut off", "blind", "not finite", "no effect"],
)
def test_a_source_that_pixels_cannot_steer_is_refused(vlm, hook, words):
    projector(vlm).register_forward_hook(lambda _, __, output: hook(output))
    with pytest.raises(InputError, match=words):
        check_source(vlm, "source", picture(0))


def test_a_source_that_says_nothing_is_refused(vlm):
    vlm.end_tokens = list(range(vlm.vocab_size))
    with pytest.raises(InputError, match="says nothing"):
        check_source(vlm, "source", picture(0))


def test_a_source_with_an_offloaded_layer_is_refused(tiny, tmp_path):
    parts = ("lm_head", "model.language_model", "model.multi_modal_projector")
    device_map = dict.fromkeys(parts, "cpu") | {"model.vision_tower": "disk"}
    model, processor = load_checkpoint(tiny(), device_map=device_map, offload_folder=tmp_path)
    offloaded = VLM(model, processor)
    assert offloaded.generate(offloaded.encode(["What is it?"], [picture(0)]), 2)[0]  # it can still be a suspect
    with pytest.raises(SifError, match="does not fit on the GPUs"):
        check_source(offloaded, "source", picture(0))


def test_the_batch_follows_the_free_memory_and_then_checkpointing_starts(vlm, monkeypatch):
    batches = []
    for free in (10**12, 10**7, 10**3):
        monkeypatch.setattr("sif.local.vlm.free_memory", lambda _, free=free: free)
        batches.append((check_source(vlm, "source", picture(0), batch=8), vlm.checkpointing))
    assert batches[0] == (8, False) and batches[2] == (1, True)
    assert 1 <= batches[1][0] < 8 and not batches[1][1]


def test_out_of_memory_with_one_image_is_tried_again_with_checkpointing(vlm):
    def work(batch):
        if len(batch) > 1 or not vlm.checkpointing or batch == ["huge"]:
            raise torch.OutOfMemoryError
        return batch

    assert list(in_batches("abc", 2, work, vlm.save_memory)) == ["a", "b", "c"]
    with pytest.raises(SifError, match="Out of memory with one image"):
        list(in_batches(["huge"], 2, work, vlm.save_memory))


def test_a_control_is_tried_and_freed(tiny):
    def loaded():
        gc.collect()
        return sum(type(each) is VLM for each in gc.get_objects())

    before = loaded()
    assert check_can_answer(tiny("gemma3")).weights == identify(tiny("gemma3"))[1]
    assert loaded() == before
    with pytest.raises(InputError, match="cannot prepare an image"):
        check_can_answer(tiny("gemma3"), {"size": {"area": 7}})
    with pytest.raises(InputError, match="cannot answer about an image"):
        check_can_answer(tiny("gemma3"), {"size": {"height": 64, "width": 64}})
