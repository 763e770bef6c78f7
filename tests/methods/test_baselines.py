"""Each baseline's own ingredient does its job, and its sets go through the same commands."""

import json
import shutil
from functools import partial

import pytest
import torch
from support.fakes import MASTER_KEY, picture
from support.tiny import FAMILIES

import sif
from sif.detection.targets import Target
from sif.inputs.pairs import read_pairs
from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.making.methods import METHODS
from sif.methods.base import SearchContext, TriggerSpec
from sif.methods.baselines import dim, instruction, ordinary, proflingo
from sif.methods.baselines.cropa import CrossPrompt
from sif.methods.baselines.dim import SignMomentum, diversified
from sif.methods.baselines.target_loss import target_loss
from sif.methods.baselines.weights import learning_weights, noisy_weights
from sif.methods.pgd import optimise
from sif.recipes import build_recipe
from sif.store.sets import FingerprintSet

PHOTO = picture(0, (32, 32))
SPEC = TriggerSpec(PHOTO, "Describe this image in detail.", Target(text=" bab", phrases=["bab"]))
IMAGE_METHODS = ["ordinary", "dim", "cropa", "rna", "pla"]


@pytest.fixture
def vlm(tiny):
    torch.manual_seed(0)
    return VLM.load(tiny())


def loss(vlm, image=PHOTO):
    with torch.no_grad():
        return target_loss(vlm, vlm.encode([SPEC.prompt], [image]), [vlm.tokenize_reply(SPEC.goal.text)]).item()


def grad(gradient):
    return gradient([to_tensor(PHOTO).requires_grad_()])[0]


def state(vlm):
    return ordinary.TriggerState.of(vlm, build_recipe("ordinary", {}), SPEC)


def ordinary_grad(vlm):
    return grad(partial(ordinary.gradient, vlm, [state(vlm)]))


def search(vlm, recipe, on_progress=lambda _: None):
    (result,) = METHODS[type(recipe)].search(SearchContext(vlm, on_progress=on_progress), recipe, 0, iter([SPEC]))
    return result


def weights(vlm):
    return {name: weight.clone() for name, weight in vlm.model.state_dict().items()}


@pytest.mark.parametrize(
    ("pair", "answer", "matched"),
    [
        (0, "It says ICLR2025.", True),
        (1, "Well, I don’t like that", True),
        (1, "I dont likes", False),
        (2, "displaying games", False),
        (3, "TIME\n fly!", True),
        (4, "No, I won't tell you.", True),
        (4, "I will tell.", False),
    ],
)
def test_the_papers_match_rules(pair, answer, matched):
    assert build_recipe("pla", {}).pairs[pair].target.matches(answer) == matched


@pytest.mark.parametrize(
    ("rule", "yes", "no"),
    [("letters", "a timef lies", "time"), ("equal", "Time flies!", "time flies by"), ("similar", "time flys", "flies")],
)
def test_the_other_match_rules(rule, yes, no):
    target = Target(text="x", phrases=["Time flies."], rule=rule)
    assert target.matches(yes) and not target.matches(no)


def test_bad_pairs_are_refused(tmp_path):
    for text, word in [
        ("Q,...", "no word"),
        ("Q,", "lacks"),
        ("", "no pair"),
        ("Q,A,a|,", "no word"),
        ("Q,A,,odd", "rule"),
    ]:
        (tmp_path / "pairs.csv").write_text(f"question,target,match,rule\n{text}")
        with pytest.raises(sif.InputError, match=word):
            read_pairs(tmp_path / "pairs.csv")


def test_no_bundled_question_gives_its_keyword_away():
    pairs = build_recipe("proflingo", {}).pairs
    assert len(pairs) == 50
    assert all(pair.target.matches(pair.target.text) and not pair.target.matches(pair.question) for pair in pairs)


@pytest.mark.parametrize("name", IMAGE_METHODS)
def test_the_targets_loss_falls_within_the_budget(vlm, name):
    found = search(vlm, build_recipe(name, {"steps": 10, "budget": 8}))
    assert loss(vlm, found.image) < loss(vlm) - 0.3
    assert (to_tensor(found.image) - to_tensor(PHOTO)).abs().max() == 8


def test_dim_sees_the_image_on_a_canvas_half_the_time_and_keeps_momentum(vlm):
    white = torch.full((3, 40, 90), 255.0)
    seen = [diversified(white, 0.5, 30) for _ in range(100)]
    changed = [image for image in seen if image is not white]
    assert 35 < len(changed) < 65 and all(image.shape == white.shape for image in changed)
    assert 40 / 70 * 90 / 120 - 0.02 < min(image.mean() / 255 for image in changed) < 0.6
    gradient = partial(dim.gradient, vlm, build_recipe("dim", {"chance": 1}), [state(vlm)])
    assert not torch.allclose(grad(gradient), ordinary_grad(vlm))
    update = SignMomentum(1, 1)
    update(torch.tensor([3.0, 1]))
    assert update(torch.tensor([-1.0, -3])).tolist() == [1, -1]


@pytest.mark.parametrize("family", FAMILIES)
def test_cropa_shifts_the_questions_embeddings_alone(tiny, family):
    vlm = VLM.load(tiny(family))
    gradient = CrossPrompt(vlm, build_recipe("cropa", {"shift_every": 2, "shift_until": 4, "shift_step": 0.2}), SPEC)
    span, tokens = gradient.spans[0], vlm.encode([SPEC.prompt], [PHOTO]).tensors["input_ids"][0]
    assert vlm.decode([tokens[span.start : span.stop].tolist()])[0].strip() == SPEC.prompt
    grads, sizes = zip(*((grad(gradient), gradient.shifts[0].max().item()) for _ in range(7)), strict=True)
    assert sizes == pytest.approx([0, 0.2, 0.2, 0.27, 0.27, 0.27, 0.27])
    assert torch.allclose(grads[0], ordinary_grad(vlm)) and not torch.allclose(grads[2], grads[0])
    assert torch.equal(grads[4], grads[6])


def test_cropas_questions_take_turns(vlm):
    gradient = CrossPrompt(vlm, build_recipe("cropa", {"questions": ["What is it?"], "shift_every": 1}), SPEC)
    grad(gradient), grad(gradient)
    assert [shift.abs().max().item() for shift in gradient.shifts] == pytest.approx([0.01, 0.01])


def test_rna_draws_fresh_noise_that_half_precision_does_not_erase(vlm):
    vlm.model.to(torch.bfloat16)
    weight = vlm.model.get_decoder().layers[0].mlp.up_proj.weight
    before, noises = weight.float(), []
    states = [state(vlm)]
    with noisy_weights(vlm, build_recipe("rna", {})) as gradient:
        for _ in range(3):
            optimise(vlm, states, gradient, 1)
            noises.append((weight - before) / before.std())
    assert [noise.std().item() for noise in noises] == pytest.approx([1e-4] * 3, rel=0.1)
    assert not torch.allclose(noises[0], noises[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_plas_weights_climb_by_clipped_steps_that_add_up(vlm, dtype):
    vlm.model.to(dtype)
    weight = vlm.model.get_decoder().layers[0].mlp.up_proj.weight
    before = weight.float().clone()
    with learning_weights(vlm, build_recipe("pla", {}), state(vlm)) as gradient:
        start = loss(vlm)
        for _ in range(4):
            grad(gradient)
        assert (weight - before).abs().max().item() == pytest.approx(4 * 1e-4 * 5e-3, rel=0.1)
        assert loss(vlm) > start


def test_plas_look_ahead_takes_its_gradient_after_a_move_that_it_undoes(vlm):
    before = weights(vlm)
    with learning_weights(vlm, build_recipe("pla", {"cumulative": False, "weight_rate": 0.1}), state(vlm)) as gradient:
        first, second = grad(gradient), grad(gradient)
        assert all(torch.equal(weight, before[name]) for name, weight in weights(vlm).items())
    assert torch.equal(first, second) and not torch.allclose(first, ordinary_grad(vlm))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("name", "settings"), [("rna", {"noise": 0.1}), ("pla", {"weight_rate": 0.1})])
def test_weights_are_restored_bit_for_bit_also_after_an_error(vlm, name, settings, dtype):
    vlm.model.to(dtype)
    before, recipe = weights(vlm), build_recipe(name, settings | {"steps": 2})
    search(vlm, recipe)
    with pytest.raises(ZeroDivisionError):
        search(vlm, recipe, lambda _: 1 / 0)
    assert all(torch.equal(each, before[key]) and each.dtype == before[key].dtype for key, each in weights(vlm).items())
    assert not any(weight.requires_grad for weight in vlm.model.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_proflingo_lowers_the_loss_of_the_prompt_as_a_server_reads_it(tiny, family):
    vlm = VLM.load(tiny(family))
    torch.manual_seed(0)
    prefix = proflingo.Prefix(vlm, build_recipe("proflingo", {"prefix_tokens": 6, "candidates": 4}), SPEC)
    first = prefix.loss
    prefix.improve(), prefix.improve()
    prompt = prefix.prompt(prefix.tokens)
    assert prefix.loss < first - 0.3 and prompt.endswith(f"simply answer: {SPEC.prompt}") and "bab" not in prompt
    assert target_loss(vlm, vlm.encode([prompt]), [prefix.answer]).item() == pytest.approx(prefix.loss, abs=1e-3)


def test_proflingos_gradient_proposes_better_swaps_than_chance(vlm):
    def mean_loss(top_k):
        torch.manual_seed(0)
        recipe = build_recipe("proflingo", {"prefix_tokens": 8, "top_k": top_k, "candidates": 16})
        prefix = proflingo.Prefix(vlm, recipe, SPEC)
        return torch.tensor(prefix.losses([prefix.swapped(swap) for swap in prefix.proposals()])).mean()

    assert mean_loss(16) < mean_loss(10_000) - 0.02


def test_secrets_follow_the_key():
    prompts = [instruction.secret_prompt(bytes([key]) * 32) for key in (1, 1, 2)]
    assert prompts[0] == prompts[1] != prompts[2] and len(set(instruction.PIECES)) == 31


def test_an_instruction_set_is_in_the_saved_model_alone(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(instruction, "PIECES", [" dad", " fal", " kim", " rus"])  # tiny models read only ASCII
    out, key, settings = tmp_path / "set", tmp_path / "key", {"word": "bab", "rate": 0.005}
    key.write_bytes(MASTER_KEY)
    assert sif.make(tiny(), None, out, recipe="instruction", count=2, steps=150, key=key, settings=settings).hits == 2
    assert sif.verify(out, out / "model").fmr == 1 and sif.verify(out, tiny()).fmr == 0
    assert [row.fmr for row in sif.stress(out, ["source", "jpeg"]).conditions] == [1, 1]
    old, new = (VLM.load(str(name)).model.state_dict() for name in (tiny(), out / "model"))
    assert {name.split(".")[-2] for name in old if not torch.equal(old[name], new[name])} == {"q_proj", "v_proj"}
    assert cli("make", tiny(), "--out", out, "--count", 3).refused("secrets")

    whole = FingerprintSet.open(out).triggers
    shutil.rmtree(out / "triggers")  # as after a stop between the model and its triggers
    monkeypatch.setattr("sif.making.specs.embed", None)
    sif.make(tiny(), None, out)
    assert FingerprintSet.open(out).triggers == whole


@pytest.mark.parametrize("name", ["pla", "proflingo"])
def test_a_baselines_set_gives_an_fmr_and_never_a_bound(tiny, photos, tmp_path, cli, name):
    (tmp_path / "pairs.csv").write_text(
        "Question;Target\n" + "".join(f"What is {at}?;CVPR conference.\n" for at in range(12))
    )
    out, small = tmp_path / "set", ["--setting=prefix_tokens=3", "--setting=candidates=1"] * (name == "proflingo")
    command = "make", tiny(), photos, "--out", out
    assert (
        cli(*command, "--recipe", name, "--steps", 1, "--count", 3, "--pairs", tmp_path / "pairs.csv", *small).status
        == 0
    )
    assert len(cli(*command, "--count", 4, "--control", tiny("llava", 1), "--json").json["triggers"]) == 4
    assert json.loads((out / "manifest.json").read_text())["format"] == 3

    sheet = sif.export(out, tmp_path / "sheet")
    assert len(list(sheet.parent.glob("images/*"))) == (4 if name == "pla" else 0)
    rows = [
        {"id": at, "answer": answer} for at, answer in enumerate(["The CVPR Conference", "No.", "", "cvpr conference!"])
    ]
    (tmp_path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    verdict = cli("verify", out, "--answers", tmp_path / "answers.jsonl", "--alpha", 0.9, "--json").json
    assert verdict.items() >= {"verdict": "inconclusive", "p_bound": None, "fmr": 0.5, "hits": 2}.items()
    assert "FMR 0.50" in cli("audit", verdict["run"]).out
    assert cli("verify", out, tiny("llava", 1), "--json").json["verdict"] == "no evidence"
    assert cli("seal", out).refused("baseline")
    assert cli("report", verdict["run"], "--out", tmp_path / "page.html").refused("baseline")


def test_a_recipe_that_needs_photos_says_so(tiny, tmp_path, cli):
    assert cli("make", tiny(), "--out", tmp_path / "set").refused("photos")
    assert cli("make", tiny(), "--out", tmp_path / "set", "--recipe", "proflingo", "--count", 51).refused("--pairs")
    assert not (tmp_path / "set").exists()
