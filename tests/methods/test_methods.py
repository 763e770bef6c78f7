"""Each ingredient of the recipes does its job, on one tiny model."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support.fakes import MASTER_KEY, picture

from sif import SifError
from sif.detection.watermark import Watermark
from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods import safd
from sif.methods.base import SearchContext, TriggerSpec
from sif.methods.eot import Disturbances, WeightNoise, augment
from sif.methods.pgd import MomentumStep, Perturbation, SignStep, descend
from sif.methods.sparse import search as sparse
from sif.methods.sparse.loss import build_target, sparse_loss
from sif.methods.sparse.naturalness import NaturalnessCheck, loops
from sif.methods.sparse.state import TriggerState
from sif.methods.sparse.subject import Subject, find_subject
from sif.methods.sparse.words import is_noun
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe

PROMPT = "Describe this image in detail."
PHOTO = picture(0, (32, 32))


@pytest.fixture(scope="module")
def vlm(tiny):
    return VLM.load(tiny("llava"))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def spec(vlm, recipe):
    answers = vlm.decode(vlm.generate(vlm.encode([PROMPT], [PHOTO]), 24, temperature=0.7, samples=3))
    usual = frozenset(token for answer in answers for token in vlm.tokenize(answer))
    return TriggerSpec(PHOTO, PROMPT, Watermark(MASTER_KEY, recipe.gamma, recipe.counts, usual), answers)


def resampled(vlm, recipe, state):
    sparse.Trainer(SearchContext(vlm), recipe).resample([state], random.Random(0))
    return state.targets


def test_the_paper_recipe_has_the_papers_values():
    expected = {"gamma": 0.5, "bias": 4, "top_k": 50, "green_weight": 0.5, "teacher_weight": 0.5, "rho": 0.5}
    assert (
        PaperRecipe().model_dump().items()
        >= (expected | {"steps": 1000, "step_size": 1, "budget": 16, "min_tokens": 80}).items()
    )


def test_the_papers_loss_by_hand():
    logits, green = torch.tensor([[[4.0, 2, 1, 1], [9, 1, 1, 1]]]).log(), torch.tensor([[False, True, True, False]])
    loss = safd.loss(PaperRecipe(top_k=2), logits, torch.tensor([[3, 0]]), torch.tensor([[True, False]]), green)
    assert loss.item() == pytest.approx(-0.5 * math.log(2 / 6) - 0.5 * math.log(1 / 8))


def test_the_teachers_bias_makes_it_green(vlm):
    def green_share(bias):
        recipe = PaperRecipe(bias=bias, teacher_tokens=80)
        (state,) = safd.initial_states(vlm, recipe, [spec(vlm, recipe)])
        return state.green[state.teacher].float().mean()

    assert green_share(0) < 0.7 < 0.9 < green_share(4)


def test_rfo_changes_the_papers_gradient(vlm):
    states = safd.initial_states(vlm, PaperRecipe(teacher_tokens=8), [spec(vlm, PaperRecipe())])
    plain, robust = (
        safd.gradient(vlm, PaperRecipe(rho=rho), states, [to_tensor(PHOTO).requires_grad_()])[0] for rho in (0, 0.5)
    )
    assert (plain - robust).norm() > 0.01 * plain.norm()


@pytest.mark.parametrize("coarseness", [1, 2])
def test_a_perturbation_keeps_to_its_budget_its_psnr_and_the_pixel_range(coarseness):
    photo = torch.tensor([3.0, 128, 250]).view(3, 1, 1).expand(3, 9, 7)
    loose, tight = (Perturbation(photo, SignStep(5), 16, coarseness, psnr) for psnr in (0, 30))
    for _ in range(8):
        descend([loose, tight], lambda images: [-torch.ones_like(image) for image in images])
    assert loose.image().round().flatten(1).unique(dim=1).flatten().tolist() == [19, 144, 255]
    assert 30 <= 10 * math.log10(255**2 / (tight.image().detach() - photo).square().mean()) < 32
    with pytest.raises(SifError, match="not finite"):
        descend([loose], lambda images: [image * math.nan for image in images])
        loose.picture()


def test_momentum_steps_fall_from_their_rate_whatever_the_gradients_scale():
    update = MomentumStep(3, 20)
    sizes = [update(torch.full((2,), 10.0 ** (step % 5 - 4)))[0].item() for step in range(20)]
    assert sizes[0] == pytest.approx(3) and sizes == sorted(sizes, reverse=True) and sizes[-1] < 0.5


def test_equalised_steps_move_the_whole_image():
    grad = torch.randn(3, 40, 80)
    grad[:, :, :20] *= 100
    for equalise, low, high in [(False, 0, 0.05), (True, 0.8, 1.25)]:
        step = MomentumStep(1, 1, equalise)(grad)
        assert low < step[:, :, 40:].std() / step[:, :, :15].std() < high


def test_weight_noise_has_its_size_and_holds_one_draw(vlm):
    layer = vlm.model.get_decoder().layers[0].mlp.up_proj
    identity = torch.eye(layer.in_features, device=vlm.device)
    noise = WeightNoise(vlm, 0.5, 0.1)
    with noise.applied():
        first, again = layer(identity), layer(identity)
    with noise.applied():
        assert torch.equal(first, again) and not torch.equal(first, layer(identity))
    assert ((first - layer(identity)).std() / layer.weight.std()).item() == pytest.approx(0.1, rel=0.15)


def test_weight_noise_moves_experts_as_much_as_three_noisy_matrices_would(tiny):
    vlm = VLM.load(tiny("qwen3_vl_moe"))
    noise = WeightNoise(vlm, 0, 0.1)
    noise.spreads.clear()  # of the linear layers
    outputs = []

    def first_experts_output():
        with next(iter(noise.experts)).register_forward_hook(lambda *call: outputs.append(call[2].clone())):
            vlm.logits(vlm.encode([PROMPT]), vlm.pad([[200, 310]])[0])
        return outputs[-1]

    plain = first_experts_output()
    torch.manual_seed(0)  # building a tiny model for the first time draws from the same stream
    moves = []
    for _ in range(20):
        with noise.applied():
            moves.append(first_experts_output() - plain)
    assert (torch.stack(moves).std() / plain.std()).item() == pytest.approx(0.1 * math.sqrt(3), rel=0.15)


class Always(random.Random):
    """Its every chance comes out the same."""

    def __init__(self, chance):
        super().__init__(0)
        self.random = lambda: chance


def step_gradient(vlm, chance, **settings):
    """Under a recipe of which half the steps stand for a retrained tower; `chance` says which half this is in."""
    torch.manual_seed(0)
    recipe = DefaultRecipe.of({"retrained_share": 0.5, "warmup": 0, "answer_tokens": 8, "system_share": 0} | settings)
    state = TriggerState(vlm, recipe, spec(vlm, recipe))
    plain_recipe = recipe.model_copy(update={"retrained_share": 0, "stop_at": 0, "vision_noise": 0})
    resampled(vlm, plain_recipe, state)
    assert state.perturbation.offset.shape == state.perturbation.photo.shape
    image = state.perturbation.image().detach().requires_grad_()
    return sparse.Trainer(SearchContext(vlm), recipe).gradient(Always(chance), [state], [image])[0]


def test_a_step_for_a_retrained_tower_has_its_own_noise_and_leaves_the_image_alone(vlm):
    retrained = step_gradient(vlm, 0.4)
    assert torch.equal(retrained, step_gradient(vlm, 0.4, vision_noise=0.01, crop_share=1, crop=0.2, upload_share=1))
    assert not torch.equal(retrained, step_gradient(vlm, 0.4, retrained_noise=0.01))
    assert torch.equal(step_gradient(vlm, 0.9), step_gradient(vlm, 0.9, retrained_noise=0.01))


def test_only_steps_for_a_retrained_tower_move_single_pixels(vlm):
    def roughness(grad):
        return grad.diff().square().mean() / grad.square().mean()

    assert roughness(step_gradient(vlm, 0.4)) > 3 * roughness(step_gradient(vlm, 0.9))


def test_steps_vary_the_system_prompt_and_the_date(tiny, monkeypatch):
    vlm = VLM.load(tiny("mistral3"))
    recipe = DefaultRecipe(steps=12, extra_rounds=0, answer_tokens=4, system_share=0.5, resample_every=12)
    asked = []
    encode = vlm.encode
    monkeypatch.setattr(vlm, "encode", lambda *query: asked.append(query[2:]) or encode(*query))
    list(sparse.search(SearchContext(vlm), recipe, 0, [spec(vlm, recipe)]))
    varied = [query for query in asked if len(query) == 2]
    assert len({date for _, date in varied}) > 10 and {bool(before) for before, _ in varied} == {True, False}


def test_a_template_that_refuses_system_prompts_gets_none(tiny):
    vlm = VLM.load(tiny())
    refusal = "{% if messages[0]['role'] == 'system' %}{{ raise_exception('no') }}{% endif %}"
    vlm.processor.chat_template = refusal + vlm.processor.chat_template
    assert Disturbances(vlm, DefaultRecipe(system_share=1)).system_turn(random.Random(0)) == []


@pytest.mark.parametrize(
    "settings",
    [{"pad_share": 1}, {"crop_share": 1, "crop": 0, "rotation": 2}, {"upload_share": 1, "bilinear_share": 1}],
)
def test_each_kind_of_geometry_moves_pixels_and_passes_a_gradient(settings):
    without = DefaultRecipe(**{"upload_share": 0} | settings | {"pad_share": 0, "rotation": 0, "bilinear_share": 0})
    recipe = DefaultRecipe(**{"upload_share": 0} | settings)
    image = (torch.rand(3, 60, 80) * 255).round().requires_grad_()
    changes = []
    for seed in range(10):
        changed = augment(image, recipe, random.Random(seed))
        assert changed.shape == image.shape and torch.autograd.grad(changed.sum(), image)[0].abs().sum() > 0
        changes.append((changed - augment(image, without, random.Random(seed))).abs().mean())
    assert max(changes) > 10


@pytest.mark.parametrize(("upload_share", "crop_share"), [(1, 0), (0, 1), (0, 0)])
def test_uploads_change_the_image_and_pass_a_gradient(upload_share, crop_share):
    recipe, rng = DefaultRecipe(upload_share=upload_share, crop_share=crop_share), random.Random(0)
    image = (torch.rand(3, 200, 150) * 255).round().requires_grad_()
    for _ in range(6):
        changed = augment(image, recipe, rng)
        assert changed.shape == image.shape and torch.equal(changed, image) == (upload_share + crop_share == 0)
        assert torch.autograd.grad(changed.sum(), image)[0].abs().sum() > 0


def test_the_shortlist_holds_counted_green_words_and_samples_keep_the_opening(vlm):
    recipe = DefaultRecipe(answer_tokens=24, opening=5, sample_bias=50, shortlist=8)
    state = TriggerState(vlm, recipe, spec(vlm, recipe))
    words, mark = set(state.words.tolist()), state.spec.goal
    assert len(words) == 8 and words <= mark.green_among(vlm.word_tokens) - mark.uncounted
    answer = resampled(vlm, recipe, state)[0].answer
    assert answer[:5] == vlm.tokenize_answer(state.spec.plain_answers[0])[:5] and set(answer[5:13]) == words


def test_the_greenest_draft_that_does_not_loop_is_learnt(vlm, monkeypatch):
    recipe = DefaultRecipe(drafts=3, stop_at=0)
    state = TriggerState(vlm, recipe, spec(vlm, recipe))
    one, two, three = state.words[:3].tolist()
    drafts = [[one, 20, 21], [one, two, 20], [one, two, three] * 9]
    monkeypatch.setattr(vlm, "generate", lambda *_, **__: drafts)
    assert [target.answer for target in resampled(vlm, recipe, state)] == [drafts[1]]


def test_each_term_of_the_loss_pulls_its_own_way(vlm):
    words, answer = torch.tensor([500, 600], device=vlm.device), [300, 301, 302, 500, 300, 301, 302, 303]
    target = build_target(vlm, vlm.encode([PROMPT], [PHOTO]), answer, words, opening=1, subject=slice(0, 2))
    terms = ("once", "follow", "faithful", "subject", "length")

    def pull(**weights):
        """Positive where the loss wants a logit raised."""
        logits = torch.zeros(8, vlm.vocab_size, requires_grad=True, device=vlm.device)
        recipe = DefaultRecipe(**{f"{name}_weight": 0 for name in terms} | weights)
        return -torch.autograd.grad(sparse_loss(recipe, logits, target, words, torch.tensor([0, 1]))[0], logits)[0]

    reach = pull()
    assert (reach[:, 500] > 0).tolist() == [False, True, True, True] + [False] * 4 and (reach[1:, 600] > 0).all()
    once, follow, faithful, subject, length = (pull(**{f"{name}_weight": 1}) - reach for name in terms)
    assert (once[4:, 500] < 0).all() and once[6, 302] < 0
    assert follow[2, 302] > 0 and follow[6, 302] == 0
    assert (faithful.argmax(1) == target.teacher_tokens[:, 0]).all()
    assert subject[0, 300] > 0.9 and subject[1:].abs().max() < 1e-6  # past the opening a token is not the subject's
    assert all(row.nonzero().flatten().tolist() == sorted(vlm.end_tokens) for row in length < -1e-5)


def test_the_default_recipe_draws_out_green_words(vlm):
    recipe = DefaultRecipe(
        steps=60, extra_rounds=0, answer_tokens=3, opening=0, budget=64, min_psnr=0, rate=5, coarseness=1, words=1,
        vision_noise=0, text_noise=0, upload_share=0, crop_share=0, faithful_weight=0, follow_weight=0,
    )  # fmt: skip
    given = spec(vlm, recipe)
    (found,) = sparse.search(SearchContext(vlm), recipe, 0, [given])
    wanted = given.goal.green_among(vlm.word_tokens) - given.goal.uncounted
    plain, steered = (
        sum(
            len(wanted & set(answer))
            for answer in vlm.generate(vlm.encode([PROMPT], [image]), 3, temperature=0.7, samples=300)
        )
        for image in (PHOTO, found.image)
    )
    assert steered > 3 * plain + 30


def test_the_reader_names_what_is_wrong_with_an_answer(vlm):
    inputs = vlm.encode([PROMPT], [PHOTO])
    usual = vlm.generate(inputs, 60, temperature=0.7, samples=3, bias=lambda _: 0)
    blind = vlm.generate(
        vlm.encode([PROMPT], [picture(0, (1, 1)).point(lambda _: 128)]), 60, temperature=0.5, bias=lambda _: 0
    )
    reader = NaturalnessCheck(vlm, PROMPT, inputs, PHOTO.size, [[], *usual])
    assert None in [reader.flaw(answer) for answer in usual]
    assert reader.flaw([300, 301, 302] * 9) == "repeats itself" and reader.flaw(blind[0]) == "strays from the photo"
    reader.usual_relevance = -math.inf
    assert reader.flaw(list(range(300, 360))) == "is not fluent"
    assert not loops(["the", "cat", "sat", "on", "the", "mat", "and", "the", "cat", "sat", "down"])


def test_the_subject_is_the_noun_that_owes_most_to_the_photo(vlm, monkeypatch):
    adjective, rare, noun, weak = vlm.word_tokens[:4]
    greedy, usual = [adjective, rare, noun, weak], vlm.decode([[adjective, noun, weak]] * 2)
    monkeypatch.setattr("sif.methods.sparse.subject.is_noun", lambda _, word: word != [adjective])
    assert find_subject(vlm, greedy, [9, 9, 4, 3], usual) == Subject(vlm.pieces[noun].strip(), 2, 3)
    assert find_subject(vlm, greedy, [9, 9, 1, 1], usual) is None
    assert Subject("foxes", 0, 1).named_in("Two Foxes.") and Subject("dogs", 0, 1).named_in("A dog.")


def test_a_noun_is_a_word_that_a_full_stop_may_follow(vlm, monkeypatch):
    noun, adjective = vlm.word_tokens[:2]

    def read(input_ids, **_):
        logits = torch.zeros(1, 1, vlm.vocab_size, device=vlm.device)
        logits[..., vlm.pieces.index(".") if input_ids[0, -1] == noun else noun] = 9
        return SimpleNamespace(logits=logits)

    monkeypatch.setattr(vlm, "model", read)
    assert is_noun(vlm, [noun]) and not is_noun(vlm, [adjective])


def test_the_opening_reaches_the_subject_and_an_answer_without_it_is_flawed(vlm, monkeypatch):
    recipe = DefaultRecipe(answer_tokens=24, opening=2)
    words = vlm.word_tokens[:12]
    given = replace(spec(vlm, recipe), plain_answers=vlm.decode([words]))
    monkeypatch.setattr(
        "sif.methods.sparse.naturalness.find_subject", lambda *_: Subject(vlm.pieces[words[6]].strip(), 6, 7)
    )
    state = TriggerState(vlm, recipe, given)
    (target,) = resampled(vlm, recipe, state)
    assert target.tokens[:7].tolist() == words[:7] and target.tokens[target.subject].tolist() == [words[6]]
    flaws = [state.naturalness.flaw(answer) == "does not name the photo's subject" for answer in (words[:6], words)]
    assert flaws == [True, False]


def test_the_best_checkpoint_is_kept_under_the_same_key(vlm):
    recipe = DefaultRecipe()
    state = TriggerState(vlm, recipe, spec(vlm, recipe))
    hit, images = vlm.decode([state.words[:6].tolist()])[0], [picture(seed) for seed in range(4)]
    for image, answer, flaw, kept in zip(
        images, ["", hit, hit, hit], [None, "loops", None, "loops"], [0, 1, 2, 2], strict=True
    ):
        state.naturalness.flaw = lambda _, flaw=flaw: flaw
        state.perturbation.steps += 1
        state.consider(image, answer)
        assert state.best.image is images[kept] and all(state.best_rank[:2]) == (kept == 2)
