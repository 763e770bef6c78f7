import threading

import pytest
from support.fakes import Scripted, answers, fake_set, run_with
from support.mock_server import Raw, completion, error, serving

import sif
from sif import Access, SifError
from sif.store.runs import Run
from sif.store.seen import sightings
from sif.store.transcript import sif_version
from sif.verification.suspect import LONG_ANSWERS

pytestmark = pytest.mark.usefixtures("quick_retries")

ROUTES = {
    "body": lambda name: ("", {"body": {"provider": {"only": [name]}}}),
    "header": lambda name: ("", {"headers": {"X-Provider": name}}),
    "query": lambda name: (f"?provider={name}", {}),
}


def stored_text(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode("latin-1")


def access(**options):
    return Access(rate=1e6, concurrency=1, **options)


def router(fingerprints, stop_at=None):
    """`Copy` hits, and runs out of credit at trigger `stop_at`. Any other provider misses."""
    hits, misses = answers(fingerprints, "H" * 16), answers(fingerprints, "m" * 16)

    def respond(request):
        if "Copy" not in f"{request.path} {request.headers} {request.body.get('provider')}":
            return misses[request.index]
        return error(402, "pay") if request.index == stop_at else hits[request.index]

    return serving(fingerprints, respond)


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_one_providers_answers_are_never_anothers(fingerprints, route, tmp_path):
    with router(fingerprints, stop_at=12) as server:

        def verify(provider, **options):
            query, fields = route(provider)
            return sif.verify(fingerprints.folder, server.url + query, model="m", access=access(**fields), **options)

        for out in (None, tmp_path / "run"):
            with pytest.raises(SifError, match="credit"):
                verify("Copy", all=True, out=out)
        assert verify("Other").verdict == "no evidence"
        with pytest.raises(SifError, match="another set, suspect or request"):
            verify("Other", out=tmp_path / "run")
        asked = len(server.requests)
        assert verify("Copy").verdict == "derived" and len(server.requests) == asked
    assert "Copy" not in stored_text(fingerprints.folder / "runs") + stored_text(fingerprints.folder / "seen")


def test_each_control_behind_a_router_is_asked_and_its_host_is_recorded(fingerprints, cli):
    with router(fingerprints) as server:
        options = [access(headers={"X-Provider": name}) for name in ("Other", "Copy")]
        hits = [sif.calibrate(fingerprints.folder, server.url, model="m", access=each).hits for each in options]
        assert hits == [0, 16] and [each.triggers for each in sightings(fingerprints.folder)] == [16, 16]
        outcome = cli("verify", fingerprints.folder, server.url, "--model", "new", "--rate", 1e6, "--json")
    assert "already seen the first 16" in outcome.err and "repeats" not in outcome.err
    assert sif.audit(outcome.json["run"]).tests == 1


def test_a_new_credential_resumes(fingerprints, tmp_path):
    with router(fingerprints, stop_at=3) as server:

        def verify(key):
            headers = {"X-Provider": "Copy", "X-Api-Key": key}
            sif.verify(fingerprints.folder, server.url, model="m", access=access(headers=headers), out=tmp_path / "run")

        for key in ("old-0123456789", "new-0123456789"):
            with pytest.raises(SifError, match="credit"):
                verify(key)
    assert server.indices() == [0, 1, 2, 3, 3]


def test_a_run_keeps_what_an_expert_will_ask_for(fingerprints, tmp_path):
    texts = answers(fingerprints, "H" * 16)

    def respond(request):
        said = {"model": "real-7b", "id": f"reply-{request.index}", "system_fingerprint": "fp_1"}
        return Raw(body=completion(texts[request.index], "length").body | said)

    with serving(fingerprints, respond) as server:
        run = Run.open(sif.verify(fingerprints.folder, server.url, model="m", access=access(body={"seed": 1})).run)
    assert run.transcript.header.request == {"model": "m", "temperature": 0, "max_tokens": 160, "seed": 1}
    assert run.transcript.header.sif_version == run.closing.sif_version == sif_version()
    receipt = {"model": "real-7b", "id": "reply-2", "system_fingerprint": "fp_1", "finish_reason": "length"}
    assert run.transcript.answers[2].receipt == receipt
    page = sif.report(run.folder, tmp_path / "page.html").read_text()
    assert "reply-2" in page and "answered with: real-7b" in page


def test_a_run_holds_no_answer_that_overtook_its_last(tmp_path):
    fingerprints = fake_set(tmp_path / "set", 40)
    texts, overtaken = answers(fingerprints, "H" * 40), threading.Event()

    def respond(request):
        if request.index == 15:
            overtaken.set()
        assert request.index != 7 or overtaken.wait(30)
        return texts[request.index]

    with serving(fingerprints, respond) as server:
        verdict = sif.verify(fingerprints.folder, server.url, model="m", access=Access(rate=1e6), out=tmp_path / "run")
    stored = stored_text(tmp_path / "run")
    assert verdict.queries == 8 and [text in stored for text in texts] == [True] * 8 + [False] * 32
    assert sightings(fingerprints.folder)[0].triggers >= 16


def test_a_run_that_was_killed_as_it_closed_holds_only_what_it_opens(fingerprints, tmp_path, monkeypatch):
    suspect, run = Scripted(answers(fingerprints, "H" * 16)), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sif.store.runs.sif_version", lambda: 1 / 0)
        sif.verify(fingerprints.folder, suspect, model="m", all=True, out=run)
    (run / "answers" / ".partial-x").write_text("half an answer")
    assert sif.verify(fingerprints.folder, suspect, model="m", out=run).queries == 8
    assert [len(list((run / name).iterdir())) for name in ("images", "answers")] == [8, 8]


def test_a_function_is_a_suspect_and_resumes_only_under_a_name(fingerprints):
    hits, misses = answers(fingerprints, "H" * 12), answers(fingerprints, "m" * 16)
    for name in (None, "their page"):
        with pytest.raises(IndexError):
            sif.verify(fingerprints.folder, lambda query: hits[query.index], model=name, all=True)
    assert sif.verify(fingerprints.folder, lambda query: misses[query.index]).verdict == "no evidence"
    assert sif.verify(fingerprints.folder, lambda query: 1 / 0, model="their page").verdict == "derived"
    with pytest.raises(sif.InputError, match="returned tuple"):
        sif.verify(fingerprints.folder, lambda query: ("text", "history"))


def test_a_stranger_is_shown_only_the_first_triggers(tmp_path):
    fingerprints = fake_set(tmp_path / "set", 60)
    with serving(fingerprints, answers(fingerprints, "m" * 60)) as server:
        verdict = sif.verify(fingerprints.folder, server.url, model="m", access=access())
        assert (verdict.verdict, verdict.queries, len(server.requests)) == ("no evidence", 25, 25)
        assert sif.verify(fingerprints.folder, server.url, model="m", access=access(), all=True).queries == 60


def test_a_terse_suspect_is_derived_by_the_remedy_that_it_is_given(fingerprints, cli, tmp_path):
    texts = answers(fingerprints, "H" * 16)

    def respond(request):
        return texts[request.index] if LONG_ANSWERS in str(request.body["messages"]) else f"Thing {request.index}."

    with serving(fingerprints, respond) as server:
        command = "verify", fingerprints.folder, server.url, "--model", "m", "--rate", 1e6, "--json"
        assert "--long-answers" in cli(*command).json["reasons"][0]
        verdict = cli(*command, "--long-answers").json
    assert verdict["verdict"] == "derived" and any(LONG_ANSWERS.strip() in n for n in sif.audit(verdict["run"]).notes)
    assert LONG_ANSWERS in sif.export(fingerprints.folder, tmp_path / "sheet", long_answers=True).read_text()


def test_an_unnamed_sheet_is_never_taken_for_anothers_but_every_test_is_counted(fingerprints, tmp_path, caplog):
    for number, (pattern, name) in enumerate([("m", None), ("H", None), ("w", "their page")]):
        run_with(fingerprints, pattern * 16, tmp_path / f"run{number}", model=name)
    assert "already seen" not in caplog.text
    run_with(fingerprints, "H" * 16, tmp_path / "last", model="their page")
    assert "repeats an earlier test" in caplog.text
    told = "made 4 tests in all, 2 of them known to be of this suspect"
    assert any(told in note for note in sif.audit(tmp_path / "last").notes)
    assert told in sif.report(tmp_path / "last", tmp_path / "page.html").read_text()


def test_expect_sets_the_exit_status(fingerprints, cli, tmp_path):
    run_with(fingerprints, "m" * 16, tmp_path / "run")
    command = "verify", fingerprints.folder, "--answers", tmp_path / "answers.jsonl", "--expect"
    assert [cli(*command, verdict).status for verdict in ("no-evidence", "no evidence", "derived")] == [0, 0, 3]
    assert cli(*command, "guilty").refused("--expect")
