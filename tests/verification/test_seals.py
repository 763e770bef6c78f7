import shutil

import pytest
from support.fakes import add_triggers, answers, calibrate_with, fake_set, model_named, run_with

import sif
from sif.files import locked
from sif.store.controls import control_folder


def headline(run, **options):
    page = sif.report(run, run.with_name("page.html"), **options).read_text()
    return page.partition("<h2>Verdict: ")[2].partition("<")[0]


def test_a_looser_alpha_than_the_sealed_one_fails_the_audit(fingerprints, tmp_path, cli):
    digest = sif.seal(fingerprints.folder).digest
    assert run_with(fingerprints, "HHmH" * 3, tmp_path / "run", alpha=0.2).verdict == "derived"
    outcome = cli("audit", tmp_path / "run", "--seal", digest)
    assert outcome.status == 2 and "Verdict: inconclusive" in outcome.out and "claims 'derived'" in outcome.err
    assert headline(tmp_path / "run") == "inconclusive"


def test_a_looser_alpha_does_no_harm_if_the_sealed_one_is_met(fingerprints, tmp_path):
    sif.seal(fingerprints.folder)
    run_with(fingerprints, "H" * 9, tmp_path / "run", alpha=0.2)
    audit = sif.audit(tmp_path / "run")
    assert (audit.verdict, audit.alpha, audit.problems) == ("derived", 1e-4, [])


@pytest.mark.parametrize("sealed", [{"count": 1}, {"count": 8, "control": None}], ids=["triggers", "control"])
def test_what_is_added_after_a_seal_counts_only_under_a_new_one(tmp_path, sealed):
    fingerprints = fake_set(tmp_path / "set", **sealed)
    old = sif.seal(fingerprints.folder).digest
    add_triggers(fingerprints, 8 - sealed["count"])
    calibrate_with(fingerprints, answers(fingerprints, "m" * 8))
    verdict = run_with(fingerprints, "H" * 8, tmp_path / "before")
    assert verdict.verdict == headline(tmp_path / "before") == "inconclusive" and "sif seal" in verdict.reasons[0]

    new = sif.seal(fingerprints.folder).digest
    assert run_with(fingerprints, "H" * 8, tmp_path / "after").verdict == headline(tmp_path / "after") == "derived"
    assert not sif.audit(tmp_path / "after", seal=new).problems
    audit = sif.audit(tmp_path / "after", seal=old)
    assert audit.verdict == headline(tmp_path / "after", seal=old) == "inconclusive" and "claims" in audit.problems[0]


def test_a_seal_waits_for_a_calibration_to_end(fingerprints, cli):
    texts = answers(fingerprints, "H" + "m" * 15)
    with locked(control_folder(fingerprints.folder, model_named("org/control")), ""):
        assert cli("seal", fingerprints.folder).refused("being calibrated")
    for count in (1, 12):
        with pytest.raises(IndexError):
            sif.calibrate(fingerprints.folder, lambda query, count=count: texts[:count][query.index], model="slow")
        assert cli("seal", fingerprints.folder).refused("slow", f"only {count} of 16", "sif calibrate")
    sif.calibrate(fingerprints.folder, lambda query: texts[query.index], model="slow")
    add_triggers(fingerprints, 4)
    assert sif.seal(fingerprints.folder).controls == 2 and fingerprints.detector().pi0 == 0.25


@pytest.mark.parametrize("deleted", [True, False])
def test_a_copy_that_was_sealed_as_a_control_is_named_and_can_be_retired(fingerprints, tmp_path, cli, deleted):
    calibrate_with(fingerprints, answers(fingerprints, "H" * 16), "org/copy")
    old = sif.seal(fingerprints.folder).digest
    if deleted:
        shutil.rmtree(control_folder(fingerprints.folder, model_named("org/copy")))
        assert cli("seal", fingerprints.folder).refused("org/copy", "sif retire")
    reason = run_with(fingerprints, "H" * 16, tmp_path / "stuck").reasons[0]
    assert "org/copy hits 16 of 16" in reason and "sif retire" in reason and "--all" not in reason

    assert cli("retire", fingerprints.folder, "org/copy", "--reason", "Its card admits the <b>copy</b>.").status == 0
    assert "sif seal" in run_with(fingerprints, "H" * 16, tmp_path / "unsealed").reasons[0]
    new = sif.seal(fingerprints.folder).digest
    assert run_with(fingerprints, "H" * 16, tmp_path / "run").verdict == "derived"
    printed = cli("audit", tmp_path / "run", "--seal", new)
    assert printed.status == 0 and all(words in printed.out for words in ("org/copy", "16 of 16", "admits", old))
    assert "admits the &lt;b&gt;copy" in sif.report(tmp_path / "run", tmp_path / "page.html").read_text()
    assert sif.audit(tmp_path / "run", seal=old).problems


def test_retiring_needs_a_reason_and_a_control_and_is_for_good(tmp_path, cli):
    fingerprints = fake_set(tmp_path, base=model_named("org/base"))
    calibrate_with(fingerprints, answers(fingerprints, "H" * 16), "org/base")
    assert cli("retire", tmp_path, "org/control", "--reason", " ").refused("--reason")
    assert cli("retire", tmp_path, "org/other", "--reason", "x").refused("no control", "org/control (id ")
    assert cli("retire", tmp_path, "org/base", "--reason", "x").refused("base")
    sif.retire(tmp_path, model_named("org/control").slug, reason="x")
    with pytest.raises(sif.InputError, match="retired"):
        calibrate_with(fingerprints, answers(fingerprints, "m" * 16))


def test_a_run_audits_after_git_has_changed_its_line_endings(fingerprints, tmp_path):
    digest = sif.seal(fingerprints.folder).digest
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    before = sif.audit(tmp_path / "run", seal=digest)
    for path in (tmp_path / "run").rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert sif.audit(tmp_path / "run", seal=digest) == before
