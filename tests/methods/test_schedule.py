"""When the default recipe is done with a trigger, and who gets its place."""

from dataclasses import replace

import pytest
from support.fakes import picture
from support.steps import specs_for

from sif.local.vlm import VLM
from sif.methods.base import SearchContext
from sif.methods.sparse import search as sparse
from sif.methods.sparse.naturalness import NaturalnessCheck
from sif.methods.sparse.state import TriggerState
from sif.recipes.watermarks import DefaultRecipe

QUICK = {"answer_tokens": 4, "resample_every": 2, "settle_steps": 2, "warmup": 0, "drafts": 1}


@pytest.fixture(scope="module")
def vlm(tiny):
    return VLM.load(tiny())


@pytest.fixture
def search(vlm, monkeypatch):
    """Searches with set answers: an "Easy" trigger's are green, and a "Fragile" one's only when undisturbed."""
    probe = TriggerState.probe
    monkeypatch.setattr(NaturalnessCheck, "flaw", lambda *_: None)

    def answer(state, green):
        return state.words[:6].tolist() if green else vlm.tokenize("No.")

    def check(_, states):
        for state in states:
            state.consider(state.spec.photo, vlm.decode([answer(state, state.spec.prompt != "Hard")])[0])

    monkeypatch.setattr(sparse.Trainer, "check", check)
    monkeypatch.setattr(TriggerState, "probe", lambda self, _: probe(self, [answer(self, self.spec.prompt == "Easy")]))

    def run(recipe, prompts, **context):
        (spec,) = specs_for(vlm, recipe, [picture(0)])
        specs = (replace(spec, prompt=prompt, index=index) for index, prompt in enumerate(prompts))
        return [result.steps for result in sparse.search(SearchContext(vlm, **context), recipe, 0, specs)]

    return run


def test_a_trigger_stops_once_it_hits_under_disturbance_and_gets_more_steps_without_a_hit(search):
    recipe = DefaultRecipe(steps=8, extra_rounds=2, **QUICK)
    assert search(recipe, ["Hard", "Easy", "Fragile"], batch=3) == [16, 4, 8]


def test_no_trigger_stops_before_it_has_borne_the_whole_disturbance(search):
    assert search(DefaultRecipe(steps=12, **QUICK | {"warmup": 0.5}), ["Easy"]) == [8]


def test_an_old_sets_triggers_take_every_step(search):
    recipe = DefaultRecipe.stored({"steps": 2, "extra_rounds": 3, "answer_tokens": 4})
    assert search(recipe, ["Easy", "Hard"], batch=2) == [2, 5]


def test_a_finished_trigger_gives_its_place_to_the_next_and_progress_ends_at_the_count(search, monkeypatch):
    batches = []
    train = sparse.Trainer.train

    def watched(self, states, *others):
        batches.append([state.spec.index for state in states])
        train(self, states, *others)

    monkeypatch.setattr(sparse.Trainer, "train", watched)
    done = []
    recipe = DefaultRecipe(steps=8, extra_rounds=0, **QUICK)
    assert search(recipe, ["Fragile", "Easy", "Easy"], batch=2, on_progress=done.append) == [8, 4, 4]
    assert batches == [[0, 1], [0, 1], [0, 2], [0, 2]]
    assert done[-1] == 3 and 0 < done[0] < 0.5
