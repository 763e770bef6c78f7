import shutil

import pytest
from support.fakes import Scripted, answers, run_with

import sif


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def disclosed(fingerprints, tmp_path):
    """A run of nine triggers whose set is gone, and answers that hit and that miss."""
    sif.seal(fingerprints.folder)
    texts = {letter: answers(fingerprints, letter * 16, seed=1) for letter in "Hm"}
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    shutil.rmtree(fingerprints.folder)
    return tmp_path / "run", texts


@pytest.mark.parametrize(("letter", "expected"), [("H", "derived"), ("m", "no evidence")])
def test_an_expert_repeats_a_test_from_the_run_alone(disclosed, tmp_path, letter, expected):
    run, texts = disclosed
    before, first = contents(run), sif.audit(run)
    verdict = sif.verify(run, Scripted(texts[letter]), all=True, out=tmp_path / "new")
    audit = sif.audit(tmp_path / "new", seal=first.seal.digest)
    assert (verdict.verdict, verdict.queries, audit.verdict, audit.problems) == (expected, 9, expected, [])
    assert audit.retest_of == first.run_digest and contents(run) == before


def test_a_retest_by_sheet(disclosed, tmp_path, cli):
    run, texts = disclosed
    lines = sif.export(run, tmp_path / "sheet").read_text(encoding="utf-8-sig").splitlines()
    assert len(lines) == 1 + 9 == 1 + len(list((tmp_path / "sheet" / "images").iterdir()))
    filled = [line + text for line, text in zip(lines, ["", *texts["H"]], strict=False)]
    (tmp_path / "filled.csv").write_text("\n".join(filled))
    outcome = cli("verify", run, "--answers", tmp_path / "filled.csv", "--out", tmp_path / "new", "--json")
    assert outcome.json["verdict"] == "derived"


def test_a_retest_is_never_stored_in_the_run(disclosed, tmp_path, cli):
    run, _ = disclosed
    sheet = "--answers", tmp_path / "answers.jsonl"
    assert cli("verify", run, *sheet).refused("--out")
    assert cli("verify", run, *sheet, "--out", run / "again").refused("never changes")
    assert cli("export", run, "--out", run).refused("never changes")
