"""Steering against a base, or another model."""

import pytest
import torch
from support.fakes import picture
from support.steps import specs_for
from support.tiny import FAMILIES

from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.base import SearchContext
from sif.methods.sparse.rivals import Rival, recorded_tower, share_weights
from sif.methods.sparse.search import search
from sif.methods.sparse.state import TriggerState
from sif.recipes.watermarks import DefaultRecipe

PROMPT = "Describe this image in detail."
PHOTO = picture(0, (32, 32))


def tuned(folder, spread):
    """The model with its language model's layers moved, as by a fine-tune that froze the rest."""
    vlm = VLM.load(folder)
    torch.manual_seed(1)
    for weight in vlm.layers[1].parameters():
        weight.add_(spread * weight.std() * torch.randn_like(weight))
    return vlm


def test_a_trigger_steers_the_source_and_spares_its_base(tiny):
    source = tuned(tiny(), 0.6)
    base = VLM.load(tiny())
    recipe = DefaultRecipe(
        steps=80, extra_rounds=0, answer_tokens=2, opening=0, budget=64, min_psnr=0, rate=6, coarseness=1, words=1,
        vision_noise=0, text_noise=0, upload_share=0, system_share=0, faithful_weight=0, follow_weight=0, stop_at=0,
    )  # fmt: skip
    (spec,) = specs_for(source, recipe, [PHOTO])
    green = spec.goal.green_among(source.word_tokens)

    def green_words(rivals):
        (result,) = search(SearchContext(source, rivals), recipe, 0, [spec])
        torch.manual_seed(0)
        answers = [
            vlm.generate(vlm.encode([PROMPT], [result.image]), 2, temperature=0.7, samples=300)
            for vlm in (source, base)
        ]
        return [sum(len(green & set(answer)) for answer in each) for each in answers]

    _, base_alone = green_words([])
    source_steered, base_steered = green_words([base])
    assert base_steered < base_alone / 3 and source_steered > 3 * base_steered


@pytest.mark.parametrize("family", FAMILIES)
def test_a_shared_tower_runs_once_and_changes_nothing(tiny, family):
    source = tuned(tiny(family), 0.3)
    rival = Rival(source, VLM.load(tiny(family)))
    words = torch.tensor(source.word_tokens[:3], device=source.device)
    passes = []
    next(rival.vlm.tower.children()).register_forward_hook(lambda *_: passes.append(1))

    def gradient(shared):
        pixels = to_tensor(PHOTO, source.device).requires_grad_()
        with recorded_tower(source) as outputs:
            source.logits(source.encode([PROMPT], [pixels]), words[None])
        output = outputs[0] if shared else None
        (row,) = rival.log_expected([PROMPT], [pixels], [words.tolist()], [rival.translate(words)], output)
        return torch.autograd.grad(row.sum(), pixels)[0]

    shared = gradient(True)
    assert rival.shares_tower and not passes
    torch.testing.assert_close(shared, gradient(False), atol=1e-5, rtol=1e-3)
    assert passes and shared.abs().max() > 0


def test_only_equal_weights_are_shared(tiny):
    source = tuned(tiny(), 0.3)
    base = VLM.load(tiny())
    share_weights(source, base)
    addresses = [[layer.mlp.up_proj.weight.data_ptr() for layer in vlm.layers] for vlm in (source, base)]
    assert [ours == theirs for ours, theirs in zip(*addresses, strict=True)] == [True, False, True]
    assert not Rival(source, VLM.load(tiny("llava", 1))).shares_tower


def test_a_rival_may_be_of_another_family_and_cut_tiles(tiny):
    source = VLM.load(tiny())
    recipe = DefaultRecipe(steps=3, extra_rounds=0, answer_tokens=6)
    specs = specs_for(source, recipe, [PHOTO, picture(1, (32, 32))])
    rivals = [VLM.load(tiny("smolvlm")), VLM.load(tiny("qwen2_5_vl"))]
    alone, _ = search(SearchContext(source, batch=2), recipe, 0, specs)
    steered, _ = search(SearchContext(source, rivals, batch=2), recipe, 0, specs)
    assert alone.image != steered.image


def test_words_that_a_rival_says_are_dropped_and_keep_a_trigger_from_stopping(tiny):
    source = VLM.load(tiny())
    recipe = DefaultRecipe(words=6, warmup=0)
    state = TriggerState(source, recipe, specs_for(source, recipe, [PHOTO])[0], [Rival(source, source)])
    state.emit_prob += 0.9
    state.rival_prob[0, 0] = 1
    assert state.pursued().tolist() == [1, 2, 3, 4, 5, 6]
    for rival_prob, stops in [(0.5, False), (0.5, False), (0.1, True)]:
        state.rival_prob.fill_(rival_prob)
        state.probe([state.words[:6].tolist()])
        assert state.settling == stops
