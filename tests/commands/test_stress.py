import shutil

import pytest
from support import llama_server
from support.fakes import answers
from support.mock_server import error, serving

import sif
from sif.local.vlm import VLM
from sif.store.seen import sightings
from sif.store.sets import FingerprintSet

QUICK = sif.Access(rate=1e6, concurrency=1)


@pytest.fixture
def loads(monkeypatch):
    """The names of the models that are loaded."""
    names = []
    load = VLM.load
    monkeypatch.setattr(VLM, "load", lambda name, *rest: names.append(name) or load(name, *rest))
    return names


def test_stress_measures_each_condition_on_the_source(tiny, photos, tmp_path, cli):
    settings = {"answer_tokens": 8, "extra_rounds": 0}
    sif.make(tiny(), photos, tmp_path / "set", count=2, steps=1, min_tokens=0, settings=settings)
    names = ["source", "noise:0.1+4bit+length:9", "blur:5+length:9", f"model:{tiny('smolvlm')}+length:9"]
    result = cli("stress", tmp_path / "set", *(f"--under={name}" for name in names), "--samples", 2, "--json").json
    assert [(row["condition"], row["answers"], row["queries"]) for row in result["conditions"]] == [
        (name, 6, 2) for name in names
    ]
    source, *others = (row["texts"] for row in result["conditions"])
    triggers = FingerprintSet.open(tmp_path / "set").triggers
    assert [texts[0] for texts in source] == [trigger.source_answer for trigger in triggers]
    assert len(set(source[0])) == 3 and not any(source[0][0].startswith(texts[0][0]) for texts in others)
    assert (tmp_path / "set" / "stress.png").read_bytes().startswith(b"\x89PNG")
    assert cli("stress", tmp_path / "set", "--source", tiny("llava", 1)).refused("weights")


def test_a_server_is_stressed_and_a_stopped_condition_resumes(fingerprints):
    texts = answers(fingerprints, "H" * 16)
    replies = [*texts[:5], error(402, "pay"), *texts[6:]]
    with serving(fingerprints, replies) as server:

        def stress(**options):
            under = [f"model:{server.url}?key=hunter2"]
            return sif.stress(fingerprints.folder, under, model="m", access=QUICK, **options).conditions[0]

        with pytest.raises(sif.SifError, match="credit"):
            stress()
        replies[5] = texts[5]
        result = stress()
        assert server.indices() == [*range(6), *range(5, 16)]
        assert (result.hits, result.verdict, result.condition) == (16, "derived", f"model:{server.url}")
        server.requests.clear()
        assert stress(samples=2).answers == len(server.requests) == 48
    assert {sighting.triggers for sighting in sightings(fingerprints.folder)} == {16}


def test_a_key_goes_to_one_host_only(fingerprints, cli):
    with serving(None, []) as first, serving(None, []) as second:
        under = f"model:{first.url}+paraphrase:{second.url}"
        outcome = cli("stress", fingerprints.folder, "--under", under, "--model", "m", "--header", "Authorization: k")
    assert outcome.refused("several hosts") and not first.requests


def test_gguf_files_are_stressed_and_known_by_content(fingerprints, tmp_path, monkeypatch, cli):
    llama_server.install(tmp_path / "bin", monkeypatch)
    model = tmp_path / "model"
    for text in ("One answer.", "Another."):
        llama_server.save_gguf(model, "m.gguf", "mmproj.gguf", text=text)
        (result,) = sif.stress(fingerprints.folder, [f"model:{model}+jpeg"], access=QUICK).conditions
        assert result.texts == [[text]] * 16
    assert cli("stress", fingerprints.folder, "--under", f"model:{model}+4bit").refused("only a checkpoint")


def test_answers_and_changed_models_are_kept_by_content(fingerprints, tiny, tmp_path, loads, cli):
    model = shutil.copytree(tiny(), tmp_path / "model")
    keep = tmp_path / "kept"

    def texts(rest=""):
        under = [f"model:{model}+noise:mlp:0.01+length:3{rest}"]
        return sif.stress(fingerprints.folder, under, keep=keep).conditions[0].texts

    first = texts()
    assert texts() == first and len(loads) == 1
    next(keep.glob("answers/*/*.json")).write_text("damaged")
    assert texts() == first and len(loads) == 2
    texts("+blur")
    assert len(loads) == 3 and len(set(loads)) == 1
    shutil.copytree(tiny("llava", 1), model, dirs_exist_ok=True)
    assert texts() != first and len(set(loads)) == 2

    command = "stress", fingerprints.folder, "--keep", keep, "--under", f"model:{model}+noise:mlp:0.01+length:3"
    share = cli(*command, "--json").json["conditions"][0]["weights_reached"]["noise:mlp:0.01"]
    assert 0 < share < 1 and f"noise:mlp:0.01 {share:.0%}" in cli(*command).out
