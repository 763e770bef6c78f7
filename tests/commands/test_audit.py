import shutil
import subprocess

import pytest
from support.fakes import MASTER_KEY, add_triggers, answers, calibrate_with, fake_set, run_with
from support.mock_server import Raw, serving

import sif
from sif.detection.records import Evidence
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.store.runs import Closing
from sif.store.sets import FingerprintSet


def forge(run, change):
    """Change the evidence, and mend every checksum as a forger would."""
    evidence = Evidence.load(run / "evidence.json").model_dump()
    change(evidence)
    Evidence(**evidence).save(run / "evidence.json")
    closing = Closing.load(run / "verdict.json")
    closing.model_copy(update={"evidence": sha256((run / "evidence.json").read_bytes())}).save(run / "verdict.json")


def test_a_run_is_audited_alone_and_opens_only_the_keys_it_used(fingerprints, tmp_path, cli):
    digest = cli("seal", fingerprints.folder).out.strip()
    verdict = run_with(fingerprints, "H" * 9, tmp_path / "run")
    evidence = fingerprints.detector().evidence
    shutil.rmtree(fingerprints.folder)
    audit = cli("audit", tmp_path / "run", "--seal", digest, "--json").json
    assert audit.items() >= verdict.model_dump().items() and audit["seal"]["digest"] == digest and not audit["problems"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*.*")).decode("latin-1")
    assert MASTER_KEY.hex() not in stored
    for secrets in [
        [each.key for each in evidence.triggers],
        [each.image for each in evidence.triggers],
        evidence.controls[0].answers,
    ]:
        assert [secret in stored for secret in secrets] == [True] * 9 + [False] * 7


def test_an_audit_says_unsealed_and_what_it_cannot_prove(fingerprints, tmp_path, cli):
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    printed = cli("audit", tmp_path / "run").out
    assert all(
        words in printed
        for words in (
            "derived",
            "unsealed",
            "really gave",
            "only run",
            "older than the suspect",
            "at most 25%",
            "stored answers",
        )
    )
    assert cli("audit", tmp_path / "run", "--seal", "0" * 64).status == 2
    assert cli("audit", fingerprints.folder).refused("not a run")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("answers/0002.json", lambda path: path.write_text(path.read_text().replace('"text": "', '"text": "x '))),
        ("answers/0002.json", lambda path: path.unlink()),
        ("images/0002.png", lambda path: path.write_bytes(path.with_stem("0003").read_bytes())),
        ("images/0002.png", lambda path: path.unlink()),
        ("evidence.json", lambda path: path.write_text(path.read_text().replace('"key": "', '"key": "0', 1))),
        ("evidence.json", lambda path: forge(path.parent, lambda evidence: evidence["triggers"].pop(2))),
        (
            "verdict.json",
            lambda path: forge(path.parent, lambda evidence: evidence["triggers"][0].update(key="0" * 64)),
        ),
        ("tokenizer.json", lambda path: path.write_text(path.read_text() + " ")),
        ("run.json", lambda path: path.write_text(path.read_text().replace("answers.jsonl", "someone else"))),
    ],
)
def test_a_changed_or_missing_file_is_detected(fingerprints, tmp_path, cli, name, damage):
    run_with(fingerprints, "HHm" + "H" * 10, tmp_path / "run")
    damage(tmp_path / "run" / name)
    assert cli("audit", tmp_path / "run").refused(name)
    assert cli("report", tmp_path / "run", "--out", tmp_path / "page.html").refused(name)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda evidence: evidence["triggers"][2]["uncounted"].pop(), "Trigger 0002"),
        (lambda evidence: evidence["controls"][0]["answers"].__setitem__(3, "Other words."), "sealed control"),
        (lambda evidence: evidence["controls"][0]["unopened"].pop(), "sealed control"),
        (lambda evidence: evidence["controls"][0]["who"].update(name="famous/model"), "another name"),
        (lambda evidence: evidence["controls"][0]["who"].update(revision="f" * 40), "another name"),
        (lambda evidence: evidence.update(base=None), "base"),
        (lambda evidence: evidence["rule"].update(gamma=0.0400001), "settings"),
        (lambda evidence: evidence["seals"][0].update(date="2020-01-01T00:00:00Z"), "published digest"),
    ],
)
def test_a_forgery_with_mended_checksums_fails_against_the_seal(fingerprints, tmp_path, change, problem):
    digest = sif.seal(fingerprints.folder).digest
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    forge(tmp_path / "run", change)
    assert problem in sif.audit(tmp_path / "run", seal=digest).problems[0]


def test_dropping_a_sealed_trigger_from_the_set_fails_against_the_seal(fingerprints, tmp_path):
    sif.seal(fingerprints.folder)
    for path in (fingerprints.folder / "triggers").iterdir():
        path.unlink()
    shutil.rmtree(fingerprints.folder / "controls")
    redone = FingerprintSet.open(fingerprints.folder, may_be_empty=True)
    add_triggers(redone, 12, image=lambda index: b"image %d" % (index + 1))
    run_with(redone, "H" * 12, tmp_path / "run")
    assert "left out" in sif.audit(tmp_path / "run").problems[0]


def test_later_triggers_and_controls_leave_a_seal_valid_and_never_lower_pi0(tmp_path):
    fingerprints = fake_set(tmp_path / "set", 8, control="HHm")
    sealed = sif.seal(fingerprints.folder)
    assert sif.seal(fingerprints.folder) == sealed
    add_triggers(fingerprints, 24)
    for name in ("org/control", "org/later"):
        calibrate_with(fingerprints, answers(fingerprints, "m" * 32), name)
    assert run_with(fingerprints, "H" * 32, tmp_path / "run").pi0 == 0.5
    audit = sif.audit(tmp_path / "run", seal=sealed.digest)
    assert (audit.verdict, audit.problems, audit.seal.triggers) == ("inconclusive", [], 8)
    assert "covers 8 of the 32" in audit.notes[0] and "inconclusive" in audit.notes[0]


def test_counted_tokens_that_depend_on_the_key_are_flagged(tmp_path):
    def red_words(key):
        return sorted(set(range(70)) - Watermark(key, 0.04).green_among(range(70)))

    run_with(fake_set(tmp_path / "set", uncounted=red_words), "H" * 9, tmp_path / "run")
    assert "depends on its key" in sif.audit(tmp_path / "run").problems[0]


@pytest.fixture
def authority(tmp_path):
    """`openssl ts` on loopback."""

    def openssl(arguments, data=None):
        return subprocess.run(
            ["openssl", *arguments.split()], cwd=tmp_path, input=data, capture_output=True, check=True
        ).stdout

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name in ("root", "other"):
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem")
    openssl(
        f"{new} -subj /CN=tsa -keyout tsa.key -out tsa.pem -CA root.pem -CAkey root.key "
        "-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:false"
    )
    (tmp_path / "tsa.cnf").write_text(
        "[tsa]\ndefault_tsa=it\n[it]\nserial=serial\nsigner_cert=tsa.pem\nsigner_key=tsa.key\n"
        "signer_digest=sha256\ndefault_policy=1.2.3.4\ndigests=sha256\n"
    )
    with serving(
        None, lambda request: Raw(body=openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", request.data))
    ) as server:
        server.openssl = openssl
        yield server


def test_a_timestamp_is_checked_by_the_audit_and_by_openssl(fingerprints, authority, tmp_path):
    sealed = sif.seal(fingerprints.folder, tsa=authority.url)
    run, stamp = tmp_path / "run", f"run/timestamps/{sealed.digest}.tsr"
    run_with(fingerprints, "H" * 9, run)
    assert b"OK" in authority.openssl(f"ts -verify -digest {sealed.digest} -in {stamp} -CAfile root.pem")
    assert sif.audit(run).seal.dated_by == "an authority, signature not checked"
    checked = sif.audit(run, tsa_cert=tmp_path / "root.pem")
    assert (checked.seal.dated_by, checked.seal.date, checked.problems) == (
        "an authority, signature checked",
        sealed.timestamp,
        [],
    )
    assert "signature" in sif.audit(run, tsa_cert=tmp_path / "other.pem").problems[0]

    other = sif.seal(fingerprints.folder, tsa=authority.url, alpha=0.01)
    shutil.copy(fingerprints.folder / "seals" / f"{other.digest}.tsr", tmp_path / stamp)
    assert "another digest" in sif.audit(run).problems[0]


def test_an_authority_that_gives_no_timestamp_is_named(fingerprints, cli):
    with serving(None, lambda _: Raw(body=b"hello")) as server:
        assert cli("seal", fingerprints.folder, "--tsa", server.url).refused("no timestamp")
    assert not fingerprints.seals()


def test_a_run_cannot_claim_an_older_rule_than_its_seal(fingerprints, tmp_path):
    sif.seal(fingerprints.folder)
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    closing = tmp_path / "run" / "verdict.json"
    Closing.load(closing).model_copy(update={"rule": 1}).save(closing)
    assert "older rule" in sif.audit(tmp_path / "run").problems[0]
