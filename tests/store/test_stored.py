"""What a release stored opens and scores the same in every later one. Never regenerate these files to pass."""

import json
import random
import shutil
from pathlib import Path

import pytest
from support.fakes import run_with

import sif
from sif.detection.watermark import Watermark, score_answers
from sif.store.sets import FingerprintSet

DATA = Path(__file__).parent.parent / "data"
PINNED = json.loads((DATA / "format-1.json").read_text())
PINNED_3 = json.loads((DATA / "format-3.json").read_text())


def test_the_example_set_scores_as_it_did(example_set):
    detector = FingerprintSet.open(example_set).detector()
    scored = [
        [[score.green, score.distinct] for score in scores]
        for scores in (detector.source_scores, *detector.control_scores)
    ]
    assert scored == PINNED["example_scores"]
    assert [detector.decide(scores, 1e-4).verdict for scores in (detector.source_scores, *detector.control_scores)] == [
        "derived",
        "no evidence",
    ]
    assert sum(path.stat().st_size for path in example_set.rglob("*.*") if "runs" not in path.parts) <= 7_000_000


def test_the_example_sets_seal_still_holds(example_set, tmp_path):
    assert sif.seal(shutil.copytree(example_set, tmp_path / "set")).digest == PINNED["example_seal"]


def test_a_stored_run_audits_as_it_did():
    audit = sif.audit(DATA / "format-1-run", seal=PINNED["run_seal"])
    assert (audit.verdict, audit.hits, audit.queries, audit.problems) == ("derived", 11, 12, [])
    assert audit.p_bound == pytest.approx(1 / 51368.9) and audit.run_digest == PINNED["run_digest"]


def test_a_stored_baseline_set_and_its_run_score_as_they_did():
    stored = FingerprintSet.open(DATA / "format-2-set")
    assert [score.hit for score in stored.detector().source_scores] == [True, True, True, True, False]
    audit = sif.audit(DATA / "format-2-run")
    assert (audit.verdict, audit.hits, audit.queries, audit.problems) == ("inconclusive", 3, 5, [])
    assert audit.run_digest == "a0f0852a87a9d98a40d543e95a489ded037a027d024462a1196614ed49486b68"


@pytest.mark.parametrize(("gamma", "counts"), [(0.04, "words"), (0.5, "tokens")])
def test_real_captions_under_fresh_keys_hit_at_most_5_percent_of_the_time(example_set, gamma, counts):
    stored, chance = FingerprintSet.open(example_set), random.Random(0)
    captions = [trigger.source_answer for trigger in stored.triggers] + stored.controls()[0].answers
    left_out = [frozenset(trigger.uncounted if counts == "words" else ()) for trigger in stored.triggers] * 2
    marks = [Watermark(chance.randbytes(32), gamma, counts, uncounted) for _ in range(200) for uncounted in left_out]
    hits = [score.hit for score in score_answers(stored.tokenizer, marks, captions * 200)]
    assert 0.01 < sum(hits) / len(hits) <= 0.05


def test_the_audit_of_an_old_run_adds_todays_verdict_where_it_differs():
    audit = sif.audit(DATA / "format-1-run")  # its made-up answers are about no photo
    assert (audit.rule, audit.verdict, audit.todays_verdict.verdict) == (1, "derived", "inconclusive")
    assert "today's rule" in audit.notes[0] and sif.audit(DATA / "format-2-run").todays_verdict is None


def test_an_old_set_and_its_seal_serve_a_new_run(example_set, tmp_path, cli):
    stored = FingerprintSet.open(shutil.copytree(example_set, tmp_path / "set"))
    run_with(stored, [trigger.source_answer for trigger in stored.triggers], tmp_path / "run")
    audit = sif.audit(tmp_path / "run", seal=PINNED["example_seal"])
    assert (audit.rule, audit.verdict, audit.base, audit.problems) == (2, "derived", None, [])
    assert "sibling is not ruled out" in cli("audit", tmp_path / "run").out
    assert "sibling is not ruled out" in sif.report(tmp_path / "run", tmp_path / "page.html").read_text()


def test_a_set_of_format_3_scores_and_seals_as_it_did(tmp_path):
    folder = shutil.copytree(DATA / "format-3-set", tmp_path / "set")
    info = sif.info(folder)
    assert (info.format, info.source_hits, info.base, info.retired[0].hits) == (3, 10, "org/base", 10)
    assert {each.role: each.hits for each in info.controls} == {"control": 1, "base": 0}
    assert [each.verdict for each in info.tests] == ["derived"]
    assert sif.seal(folder).digest == PINNED_3["seal"]


def test_a_run_of_format_3_audits_as_it_did():
    audit = sif.audit(DATA / "format-3-run", seal=PINNED_3["seal"])
    assert (audit.verdict, audit.hits, audit.queries, audit.problems) == ("derived", 8, 8, [])
    assert (audit.rule, audit.tests, audit.run_digest) == (2, 1, PINNED_3["run_digest"])
    assert audit.p_bound == pytest.approx(1 / 12468.0)
