"""The one adapter and both recipes, on a tiny random model of each family."""

import numpy as np
import pytest
import torch
from support.fakes import MASTER_KEY, picture
from support.tiny import FAMILIES, MORE_FAMILIES

import sif
from sif.detection.watermark import Watermark
from sif.inputs.photos import decode, load_photo, resized
from sif.local.attention import use_blocked_attention
from sif.local.memory import activation_bytes
from sif.local.pixels import to_tensor
from sif.local.preflight import check_source
from sif.local.vlm import VLM
from sif.methods import safd
from sif.methods.base import SearchContext, TriggerSpec
from sif.methods.rfo import shifted, worst_shifts
from sif.methods.sparse import search as sparse
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe
from sif.store.sets import FingerprintSet

pytestmark = pytest.mark.parametrize("family", FAMILIES + MORE_FAMILIES)

PROMPTS = ["Describe this image in detail.", "What is it?"]
ANSWERS = [[200, 310, 420, 530, 640], [700, 800, 900]]


@pytest.fixture
def vlm(tiny, family):
    return VLM.load(tiny(family))


def stock_inputs(vlm, prompt, image):
    chat = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": prompt}]}]
    return vlm.processor.apply_chat_template(
        chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **vlm.chat.settings
    ).to(vlm.device, dtype=vlm.model.dtype)


@pytest.mark.parametrize("blocked", [False, True], ids=["stock attention", "blocked attention"])
def test_batched_logits_equal_those_of_stock_generation(vlm, blocked):
    if blocked and vlm.device.type != "cpu":
        pytest.skip("blocked attention is for CPUs")
    images = [picture(0, (56, 84)), picture(1, (90, 40))]
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False, "suppress_tokens": vlm.control_tokens}
    stock = [
        vlm.model.generate(**stock_inputs(vlm, *query), output_logits=True, return_dict_in_generate=True, **options)
        for query in zip(PROMPTS, images, strict=True)
    ]
    if blocked:
        use_blocked_attention(vlm.model)
    answers = [stock[0].sequences[0, -6:].tolist(), stock[1].sequences[0, -6:-2].tolist()]
    inputs = vlm.encode(PROMPTS, [to_tensor(image).requires_grad_() for image in images])
    for _ in range(2):  # the second pass reuses the vision tower's output
        for ours, theirs, answer in zip(vlm.logits(inputs, vlm.pad(answers)[0]), stock, answers, strict=True):
            torch.testing.assert_close(
                ours[: len(answer)], torch.cat(theirs.logits)[: len(answer)], atol=2e-3, rtol=1e-3
            )
    generated = vlm.generate(vlm.encode(PROMPTS, images), 4, bias=lambda _: 0, min_tokens=4)
    assert generated == [answer[:4] for answer in answers]


@pytest.mark.parametrize("size", [(56, 84), (333, 500)])
def test_pixels_equal_the_stock_processors_and_have_a_gradient(vlm, size):
    image = picture(0, size)
    pixels = to_tensor(image).requires_grad_()
    inputs = vlm.encode(PROMPTS[:1], [pixels])
    assert torch.equal(inputs.tensors["pixel_values"], stock_inputs(vlm, PROMPTS[0], image)["pixel_values"])
    (gradient,) = torch.autograd.grad(vlm.logits(inputs, vlm.pad(ANSWERS[:1])[0]).square().mean(), pixels)
    assert gradient.isfinite().all() and gradient.abs().max() > 0


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradient(vlm):
    pixels = to_tensor(picture(0)).requires_grad_()

    def loss():
        return vlm.logits(vlm.encode(PROMPTS[:1], [pixels]), vlm.pad(ANSWERS[:1])[0]).square().mean()

    (plain,) = torch.autograd.grad(loss(), pixels)
    kept = activation_bytes(vlm.model, loss)
    assert vlm.save_memory() and not vlm.save_memory()
    torch.testing.assert_close(torch.autograd.grad(loss(), pixels)[0], plain)
    assert activation_bytes(vlm.model, loss) < 0.6 * kept


def test_the_check_before_the_work_passes_and_the_tower_is_found(vlm, family):
    assert check_source(vlm, family, picture(0), batch=2) == 2
    assert not set(vlm.tower.modules()) & set(vlm.model.get_decoder().modules())


def tasks(vlm, recipe):
    photos = [resized(picture(seed), vlm.trigger_size(size)) for seed, size in enumerate([(4, 3), (2, 3)])]
    inputs = vlm.encode(PROMPTS, photos)
    plain = vlm.decode(vlm.generate(inputs, 30, temperature=0.7, samples=2))
    mark = Watermark(MASTER_KEY, recipe.gamma, recipe.counts)
    return [
        TriggerSpec(photo, prompt, mark, plain[2 * at : 2 * at + 2], at)
        for at, (photo, prompt) in enumerate(zip(photos, PROMPTS, strict=True))
    ]


def test_the_papers_loss_falls_and_the_weights_end_bit_identical(vlm):
    before = {name: weight.clone() for name, weight in vlm.model.state_dict().items()}
    recipe = PaperRecipe(steps=6, min_tokens=8, teacher_tokens=12, teacher_temperature=0)
    given = tasks(vlm, recipe)
    students = safd.initial_states(vlm, recipe, given)
    teacher, live = vlm.pad([student.teacher for student in students])

    def loss(images):
        logits = vlm.logits(vlm.encode(PROMPTS, images), teacher)
        return safd.loss(recipe, logits, teacher, live, torch.stack([student.green for student in students]))

    plain = loss([task.photo for task in given])
    found = safd.search(vlm, recipe, given, lambda _: None)
    assert (loss([each.image for each in found]) < plain).all()
    default = DefaultRecipe(steps=2, answer_tokens=12, extra_rounds=0, answers=2, rho=0.1)
    assert len(list(sparse.search(SearchContext(vlm, batch=2), default, 0, tasks(vlm, default)))) == 2
    assert all(torch.equal(weight, before[name]) for name, weight in vlm.model.state_dict().items())
    assert torch.equal(loss([task.photo for task in given]), plain)  # no hook is left behind


def test_the_budget_holds_in_the_saved_file(tiny, vlm, family, photos, tmp_path):
    settings = {"budget": 3, "step_size": 2, "teacher_tokens": 8}
    sif.make(tiny(family), photos, tmp_path / "set", count=2, recipe="paper", steps=3, min_tokens=0, settings=settings)
    stored = FingerprintSet.open(tmp_path / "set")
    for trigger in stored.triggers:
        image, photo = decode(stored.image(trigger.index)), load_photo(photos / trigger.photo)
        assert np.abs(np.asarray(image, int) - np.asarray(resized(photo, image.size), int)).max() == 3
        assert image.size == vlm.trigger_size(photo.size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rfo_shifts_every_layer_by_joint_norm_rho_and_raises_the_loss(vlm, dtype):
    for weight in vlm.model.parameters():
        weight.data = weight.data.to(dtype)
    inputs = vlm.encode(PROMPTS, [to_tensor(picture(seed)).requires_grad_() for seed in range(2)])
    answers = vlm.pad(ANSWERS)[0]

    def loss():
        return torch.nn.functional.cross_entropy(
            vlm.logits(inputs, answers).float().mT, answers, reduction="none"
        ).mean(1)

    layers = vlm.layers
    shifts = worst_shifts(vlm, loss, 0.5)
    assert list(shifts) == list(layers) and all(shift.flatten(1).norm(dim=1).min() > 0 for shift in shifts.values())

    seen = []  # each layer's output before its shift, and after
    for layer in layers:
        layer.register_forward_hook(lambda *call: seen.append(call[2].detach().float()))
    with shifted(vlm, {layer: 0 * shift for layer, shift in shifts.items()}):
        plain = loss()
    with shifted(vlm, shifts):
        for layer in layers:
            layer.register_forward_hook(lambda *call: seen.append(call[2].detach().float()))
        seen.clear()
        assert (loss() > plain).all()
    applied = torch.cat(seen[1::2], 1) - torch.cat(seen[::2], 1)  # (batch, layers × length, hidden)
    torch.testing.assert_close(
        applied, torch.cat(list(shifts.values()), 1), atol=1e-5, rtol=0
    )  # nothing is rounded away
    torch.testing.assert_close(applied.square().sum((1, 2)).sqrt(), applied.new_full((2,), 0.5), atol=1e-3, rtol=0)
