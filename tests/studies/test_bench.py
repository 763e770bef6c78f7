import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.fakes import answers, calibrate_with, fake_set, picture, save_photos
from support.mock_server import serving

import sif
from sif.responders.asking import answers_to
from sif.studies import cache as cache_module
from sif.studies import robustness
from sif.studies.cache import StudyCache, StudySet
from sif.studies.catalogue import STUDIES
from sif.studies.data import Dataset, as_files, table_digest
from sif.studies.measurement import FMR, rate
from sif.studies.plan import Plan, plan_of, read_plan
from sif.studies.published import FIGURES, published
from sif.studies.render import markdown

PLANS = Path(__file__).parents[2] / "examples" / "studies"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bench")


@pytest.fixture(autouse=True)
def short_answers(monkeypatch):
    from sif.local.vlm import VLM

    generate = VLM.generate
    monkeypatch.setattr(
        VLM, "generate", lambda vlm, inputs, most, **options: generate(vlm, inputs, min(most, 40), **options)
    )
    # Only a control must answer at a usable length.
    monkeypatch.setattr(
        cache_module,
        "answers_to",
        lambda responder, queries: answers_to(responder, (replace(query, max_tokens=8) for query in queries)),
    )


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr("sif.studies.render.figure", lambda *_: b"")


def records(result):
    return [json.loads(Path(path).read_text()) for path in result.records]


@pytest.mark.parametrize("study", STUDIES)
def test_each_study_runs_and_a_rerun_asks_nothing_again(folder, study, monkeypatch, request):
    result = sif.bench(study, folder, quick=True)
    found = records(result)
    assert Path(result.figure).read_bytes().startswith(b"\x89PNG") and Path(result.page).read_text() == result.markdown
    assert all(any(record["row"].startswith(method) for record in found) for method in STUDIES[study].methods)
    assert all(record["value"] is not None for record in found if record["row"] == "pla")
    assert any(record["published"] is not None for record in found) == (study not in ("reliability", "budget"))
    for costly in ("make", "modify", "calibrate", "load_model"):
        monkeypatch.setattr(f"sif.studies.cache.{costly}", None)
    request.getfixturevalue("no_figure")
    assert sif.bench(study, folder, quick=True).markdown == result.markdown


def test_repeats_make_new_sets_and_studies_share_the_old(folder, cli, no_figure):
    options = "--out", folder, "--quick", "--method", "ordinary", "--setting", "ordinary.budget=9", "--json"
    once, twice = cli("bench", "noise", *options).json, cli("bench", "perplexity", *options, "--repeats", 2).json
    sets = [{json.loads(Path(path).read_text())["set"] for path in each["records"]} - {None} for each in (once, twice)]
    assert len(sets[1]) == 2 and sets[0] < sets[1] and "±" in twice["markdown"]


def test_what_changes_in_place_is_measured_again_and_nothing_else_is(tmp_path, tiny, photos, monkeypatch):
    models = {
        name: str(shutil.copytree(tiny("llava", seed), tmp_path / name))
        for seed, name in enumerate(["source", "control", "suspect"])
    }
    calls = []

    def counted(name, job):
        return lambda *arguments, **options: calls.append(name) or job(*arguments, **options)

    for name in ("make", "calibrate", "load_model"):
        monkeypatch.setattr(cache_module, name, counted(name, getattr(cache_module, name)))
    plan = Plan(
        model=models["source"],
        photos=photos,
        controls=[models["control"]],
        count=1,
        settings={"paper": {"steps": 1, "min_tokens": 0, "teacher_tokens": 2}},
    )

    def measure(changed=None, seed=None):
        """The costly work that it took, and the answers of the control and of a pruned suspect."""
        if changed:
            shutil.copytree(tiny("llava", seed), models[changed], dirs_exist_ok=True)
        calls.clear()
        cache = StudyCache(plan, tmp_path / "out")
        made = cache.study_set("paper")
        (control,) = made.detector.evidence.controls
        (condition,) = cache.conditions(f"model:{models['suspect']}+prune:both", plan.model)
        suspect = cache.answers(made, condition)
        return calls.copy(), control.answers, suspect

    everything, control, suspect = measure()
    assert everything == ["make", "calibrate", "load_model"]
    (photos / "photo0.jpg").rename(photos / "renamed.jpg")
    assert measure() == ([], control, suspect)
    work, _, new_suspect = measure("suspect", 1)
    assert work == ["load_model"] and new_suspect != suspect
    work, new_control, _ = measure("control", 2)
    assert work == ["calibrate"] and new_control != control
    assert measure("source", 1)[0] == everything
    picture(99).save(photos / "photo1.jpg")
    assert measure()[0] == everything


def test_a_table_is_known_by_its_images_too(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("image,question,answer\nphoto.png,Q,A\n,Q,A")
    digests = []
    for seed in (0, 1, 0):
        picture(seed).save(tmp_path / "photo.png")
        digests.append(table_digest(table))
    assert digests[0] == digests[2] != digests[1]


def test_a_setting_is_used_under_any_spelling_and_options_beat_the_plan(tmp_path):
    stated = {"model": "m", "methods": ["Pla", "pla"], "settings": {"Pla": {"steps": 7, "budget": 3, "count": 5}}}

    def terms(**options):
        plan = plan_of(stated, options)
        assert plan.methods == ["pla"]
        count, settings = StudyCache(plan, tmp_path).terms("pla", {})
        return count, settings["steps"], settings["budget"]

    assert terms() == (5, 7, 3)
    assert terms(settings={"PLA": {"steps": 100}, "pla": {"count": 6}}) == (6, 100, 3)
    assert terms(steps=9, count=2) == (2, 9, 3)


def test_a_base_answers_the_sets_and_stays_beside_the_controls(folder, cli, tiny, no_figure, monkeypatch):
    detectors = []
    scored = robustness.scored
    monkeypatch.setattr(
        robustness, "scored", lambda made, *rest: detectors.append(made.detector) or scored(made, *rest)
    )
    command = "bench", "reliability", "--out", folder, "--quick", "--method", "paper", "--json"
    for options, base, related in [
        ((), "none", [False]),
        (("--base", tiny("llava", 1)), tiny("llava", 1), [False, True]),
    ]:
        assert cli(*command, *options).json["records"]
        evidence = detectors[-1].evidence
        assert evidence.base_name == str(base) and sorted(each.related for each in evidence.controls) == related


def test_the_judge_rules_on_triggers_and_on_benign_traffic_once(folder, no_figure):
    with serving(None, lambda request: "0" if b"JFIF" in request.image[:12] else "1") as server:
        for _ in range(2):
            result = sif.bench("sda", folder, quick=True, methods=["pla"], judge=server.url, judge_model="m")
    flagged = {record["row"]: record["counts"] for record in records(result) if record["column"] == "Flagged"}
    assert flagged == {"pla": [2, 2], "benign": [0, 18]} and len(server.requests) == 20


def test_an_unrelated_model_is_left_out_of_its_own_threshold(tmp_path, monkeypatch):
    fingerprints = fake_set(tmp_path / "set", 4, control=None)
    for name, pattern in {"keen": "HHHm", "dull": "wwww"}.items():
        calibrate_with(fingerprints, answers(fingerprints, pattern), name)
    cache = StudyCache(Plan(model="source", controls=["keen", "dull"]), tmp_path)
    monkeypatch.setattr(cache, "study_set", lambda *_: StudySet("default", 0, fingerprints, fingerprints.detector(), 0))
    found = {each.column: each.counts for each in robustness.reliability(cache, ["default"]) if each.table == FMR}
    assert found == {"keen": (3, 4), "dull": (1, 4)}


def test_a_cell_has_its_mean_spread_interval_and_the_papers_figure():
    runs = [rate(FMR, "pla", "4-bit", [True] * hits + [False] * (4 - hits), published=0.4) for hits in (1, 3)]
    assert "| pla | 0.50 ± 0.35 (4/8; 0.22–0.78) *[0.4]* |" in markdown("Title", "", runs, "figure.png")
    assert [published(model, "modifications", runs[0]) for model in ("LLaVA-1.5-7B", "Qwen2.5-VL-7B")] == [0.4, 0.76]


@pytest.mark.parametrize("name", ["llava-1.5-7b", "qwen2.5-vl-7b"])
def test_the_papers_plans_name_the_columns_of_its_table(name):
    plan = plan_of(read_plan(PLANS / f"{name}.toml"))
    assert plan.repeats == 5 and plan.photos.is_absolute()
    assert all(f'"{column}"' in FIGURES.read_text() for column in plan.suspects | plan.finetunes)


def test_a_data_set_becomes_plain_files(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    source = save_photos(tmp_path / "source", 3)
    rows = [{"file_name": f"photo{at}.jpg", "q": f"Q{at}", "answers": ["A", "B"]} for at in range(3)]
    (source / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = Dataset(dataset=str(source), question="q", answer="answers", limit=2)
    table = as_files(data, tmp_path / "data", ("question", "answer"))
    assert json.loads(table.read_text().splitlines()[-1]) == {"image": "1.jpg", "question": "Q1", "answer": "A"}
    (source / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)).replace("Q1", "Changed"))
    assert "Changed" in as_files(data, tmp_path / "data", ("question", "answer")).read_text()
    with pytest.raises(sif.InputError, match="no column 'question'"):
        as_files(Dataset(dataset=str(source)), tmp_path / "data", ("question",))


def test_bad_plans_are_refused_before_any_work(tmp_path, cli, tiny, photos):
    command, plan = ("bench", "noise", "--out", tmp_path / "out"), tmp_path / "plan.toml"
    assert cli("bench", "table9", "--out", tmp_path / "out").refused("noise")
    assert cli(*command).refused("--model")
    assert cli(*command, "--model", tiny(), "--photos", photos).refused("--control")
    assert cli(*command, "--model", tiny(), "--method", "magic").refused("magic")
    for suspect, word in {"model:./missing": "not a folder", "model:http://127.0.0.1:1/v1": "sif stress"}.items():
        assert cli("bench", "modifications", *command[2:], "--model", tiny(), "--suspect", suspect).refused(word)
    for text, word in [
        ("model = ", "TOML"),
        ('model = "m"\ncolour = 1', "colour"),
        ('model = "m"\ncount = 0', "count"),
        ('model = "m"\nsettings.pla.count = 0', "count of pla"),
        ('model = "m"\nsettings.steps = 5', "by recipe"),
    ]:
        plan.write_text(text)
        assert cli(*command, "--plan", plan).refused(word)
    assert not (tmp_path / "out" / "sets").exists()
