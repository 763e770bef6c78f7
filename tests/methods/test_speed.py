"""The fast paths compute what the plain ones do."""

from functools import partial

import pytest
import torch
from support import paper_loop
from support.counting import counted
from support.fakes import MASTER_KEY, picture
from support.steps import default_step, paper_step
from support.tiny import FAMILIES

from sif.detection.watermark import Watermark
from sif.inputs.photos import decode, encode
from sif.local.pixels import to_image, to_tensor
from sif.local.tiles import Tiles, few_tiles
from sif.local.vlm import VLM
from sif.methods import safd
from sif.methods.base import TriggerSpec
from sif.methods.jpeg import jpeg
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe

PROMPTS = ["Describe this image in detail.", "What is it?"]


def enrolled(vlm, recipe, photos):
    mark = Watermark(MASTER_KEY, recipe.gamma)
    return safd.initial_states(
        vlm, recipe, [TriggerSpec(photo, prompt, mark) for photo, prompt in zip(photos, PROMPTS, strict=True)]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_batched_gradient_is_the_plain_loops(tiny, family, monkeypatch):
    monkeypatch.setattr("sif.local.vlm.to_bytes", torch.Tensor.detach)  # it does not round a resized image; we do
    vlm, recipe = VLM.load(tiny(family)), PaperRecipe(teacher_tokens=9)
    photos = [picture(0, vlm.trigger_size((1, 1))), picture(1, vlm.trigger_size((3, 2)))]
    torch.manual_seed(0)
    states = enrolled(vlm, recipe, photos)
    del states[1].teacher[5:]
    fast = safd.gradient(vlm, recipe, states, [to_tensor(photo).requires_grad_() for photo in photos])
    for state, photo, ours in zip(states, photos, fast, strict=True):
        plain = paper_loop.gradient(
            vlm.model, vlm.processor, {}, state.prompt, to_tensor(photo), state.teacher, state.green, recipe
        )
        assert (ours - plain).norm() < 1e-3 * plain.norm()


def test_a_step_of_ours_never_waits_for_the_device(tiny):
    vlm = VLM.load(tiny())
    states = enrolled(vlm, PaperRecipe(teacher_tokens=4), [picture(0), picture(1)])
    rival = VLM.load(tiny("llava", 1))
    assert rival.control_tokens  # found once, on the host
    default = partial(default_step, vlm, DefaultRecipe(answer_tokens=4), [picture(0), picture(1)])
    for step in (paper_step(vlm, PaperRecipe(), states), default(), default([rival])):
        assert counted(step)[1]["sif"] == 2  # the first step checks each gradient
        assert counted(step)[1]["sif"] == 0


@pytest.mark.parametrize(("family", "overview"), [("smolvlm", -1), ("llava_next", 0), ("internvl", -1)])
def test_a_few_tiles_stand_for_all(tiny, family, overview):
    vlm, photos = VLM.load(tiny(family)), [picture(0, (96, 32)), picture(1, (32, 64))]
    tiles = [Tiles(vlm, vlm.encode(PROMPTS[:1], [photo]), to_tensor(photo)) for photo in photos]
    assert all(each.overview == overview % each.count for each in tiles)
    answers, seen = vlm.pad([[200, 310], [700, 800]])[0], []
    patches = next(module for module in vlm.tower.modules() if isinstance(module, torch.nn.Conv2d))
    patches.register_forward_hook(lambda *call: seen.append(len(call[2])))

    def run(images, count):
        pixels = [to_tensor(image).requires_grad_() for image in images]
        with few_tiles(vlm, tiles, count):
            logits = vlm.logits(vlm.encode(PROMPTS, pixels), answers)
        assert all(grad.abs().max() > 0 for grad in torch.autograd.grad(logits.square().sum(), pixels))
        return logits

    torch.testing.assert_close(run(photos, 2), run(photos, 0), atol=1e-3, rtol=1e-3)
    assert seen == [4, sum(each.count for each in tiles)] and seen[1] > 4
    others = [picture(2, (96, 32)), picture(3, (32, 64))]
    errors = [(run(others, 2) - run(others, 0)).abs().max() for _ in range(max(each.count for each in tiles) - 1)]
    assert errors[-1] < 1e-3 < errors[0]  # each tile has had its turn


@pytest.mark.parametrize("quality", [65, 90])
def test_jpeg_on_the_device_does_what_an_encoder_does(quality):
    torch.manual_seed(0)
    image = (to_tensor(picture(0, (75, 53))) + 12 * torch.randn(3, 53, 75)).round().clamp(0, 255)
    real = to_tensor(decode(encode(to_image(image), "JPEG", quality=quality)))
    assert (jpeg(image, quality) - real).std() < 0.3 * (image - real).std()
