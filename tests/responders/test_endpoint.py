import itertools
import json
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from support.fakes import answer, answers, fake_set, save_photos
from support.mock_server import CUT, Raw, completion, error, serving

import sif
from sif import Access, SifError
from sif.inputs.photos import decode
from sif.store.transcript import Transcript

pytestmark = pytest.mark.usefixtures("quick_retries")

FAST = Access(rate=1e6)
ONE_AT_A_TIME = Access(rate=1e6, concurrency=1)
SECRET = "sk-0123456789abcdef"


def verify(fingerprints, server, access=FAST, **options):
    return sif.verify(fingerprints.folder, server.url, model="m", access=access, **options)


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_copy_is_derived_and_asked_no_further(fingerprints, cli):
    with serving(fingerprints, answers(fingerprints, "H" * 16)) as server:
        verdict = cli("verify", fingerprints.folder, server.url, "--model", "m", "--concurrency", 1, "--json").json
    assert (verdict["verdict"], verdict["queries"], verdict["hits"], verdict["fmr"]) == ("derived", 8, 8, 1)
    assert server.indices() == list(range(8))
    assert sif.audit(verdict["run"]).verdict == "derived"


def test_a_request_is_minimal_and_carries_nothing_of_ours(fingerprints, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with serving(None, lambda _: "") as proxy, serving(fingerprints, lambda _: "Yes.") as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        verify(fingerprints, server)
    first = server.requests[0]
    assert not proxy.requests and first.path == "/v1/chat/completions" and first.image == fingerprints.image(0)
    assert first.body.keys() == {"model", "messages", "temperature", "max_tokens"}
    assert (first.body["temperature"], first.body["max_tokens"]) == (0, 160)
    assert first.body["messages"][0]["content"][1]["text"] == fingerprints.triggers[0].prompt
    assert first.headers.keys() == {
        "host",
        "accept",
        "accept-encoding",
        "connection",
        "user-agent",
        "content-type",
        "content-length",
    }
    assert "sif" not in str(first.headers).lower()


def test_credentials_are_sent_as_named_and_never_stored_or_printed(fingerprints, cli, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET + "\n")
    secrets = [SECRET, "header-secret", "body-secret", "query-secret"]

    def echo(request):
        return error(401, f"Bad key {secrets}") if request.index == 3 else f"You sent {secrets}."

    with serving(fingerprints, echo) as server:
        outcome = cli(
            "verify", fingerprints.folder, f"{server.url}/?key=query-secret", "--model", "m", "--api-key-env", "MY_KEY",
            "--header", "X-Team: header-secret", "--body", "api_key=body-secret", "--body", "max_completion_tokens=160",
            "--drop", "max_tokens",
        )  # fmt: skip
    first = server.requests[0]
    assert (first.headers["authorization"], first.headers["x-team"]) == (f"Bearer {SECRET}", "header-secret")
    assert first.path == "/v1/chat/completions?key=query-secret"
    assert first.body["max_completion_tokens"] == 160 and "max_tokens" not in first.body
    everything = outcome.err.encode() + stored_bytes(fingerprints.folder)
    assert outcome.refused("API key") and b"You sent" in everything
    assert not any(secret.encode() in everything for secret in secrets)


@pytest.mark.parametrize("flags", [["--api-key-env", SECRET], ["--header", SECRET], ["--header", f"A: {SECRET}\nB: c"]])
def test_a_misplaced_credential_is_not_repeated(fingerprints, cli, flags):
    with serving(fingerprints, []) as server:
        outcome = cli("verify", fingerprints.folder, server.url, "--model", "m", *flags)
    assert outcome.refused() and SECRET not in outcome.err and not server.requests


def test_a_redirect_is_not_followed(fingerprints, cli):
    with (
        serving(None, lambda _: "") as other,
        serving(None, lambda _: Raw(307, headers={"Location": other.url})) as server,
    ):
        assert cli("verify", fingerprints.folder, server.url, "--model", "m").refused("redirect")
    assert not other.requests


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Raw(404, {"detail": "Not Found"}), "URL"),
        (Raw(200, b"<html>", {"Content-Type": "text/html"}), "URL"),
        (error(401, "no"), "API key"),
        (error(404, "The model `m` does not exist."), "model name"),
        (Raw(404, {"error": "model 'm' not found"}), "model name"),
        (error(400, "m is not a multimodal model"), "no images"),
        (error(500, "image input is not supported - hint: provide the mmproj"), "no images"),
        (error(404, "No endpoints found that support image input"), "no images"),
        (error(400, "Unsupported parameter: 'max_tokens'"), "--drop"),
        (Raw(200, {"error": {"code": 402, "message": "pay"}}), "credit"),
        (error(401, "\x1b]0;title\x07\x1b[2J\nsif: derived"), "API key"),
    ],
)
def test_a_wrong_setting_fails_on_the_first_request_and_says_which(fingerprints, cli, reply, cause):
    with serving(fingerprints, lambda _: reply) as server:
        outcome = cli("verify", fingerprints.folder, server.url, "--model", "m")
    assert outcome.refused(cause) and outcome.err.count("\n") == 1 and "\x1b" not in outcome.err
    assert len(server.requests) == 1


def test_a_corrected_setting_can_use_the_same_run_folder(fingerprints, cli, tmp_path):
    def respond(request):
        return "Yes." if request.body["model"] == "right" else error(404, "model not found")

    with serving(fingerprints, respond) as server:
        command = "verify", fingerprints.folder, server.url, "--out", tmp_path / "run", "--rate", 1e6, "--model"
        assert cli(*command, "wrong").refused("model name")
        outcome = cli(*command, "right")
    assert outcome.status == 0 and "repeats" not in outcome.err


def test_a_closed_port_fails_at_once(fingerprints, cli):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/v1"
        assert cli("verify", fingerprints.folder, url, "--model", "m").refused("Cannot connect")
        assert cli("verify", fingerprints.folder, url).refused("--model")


def test_three_answers_then_429_then_a_json_error_are_retried_and_never_scored(fingerprints):
    texts = answers(fingerprints, "H" * 16)
    faults = [
        error(429, "slow down", Retry_After="0.3"),
        Raw(200, {"error": {"message": texts[3]}}),
        completion("cut", "abort"),
        Raw(200, b"{"),
        CUT,
    ]
    with serving(
        fingerprints, lambda request: faults.pop(0) if request.index == 3 and faults else texts[request.index]
    ) as server:
        verdict = verify(fingerprints, server, ONE_AT_A_TIME)
    assert [trigger.answer for trigger in verdict.triggers] == texts[:8]
    assert server.indices().count(3) == 6 and server.requests[4].time - server.requests[3].time >= 0.3


def test_a_server_that_keeps_failing_leaves_a_run_that_resumes(fingerprints, cli):
    texts = answers(fingerprints, "m" * 16)
    is_down = [True]

    def respond(request):
        return error(503, "busy") if is_down and len(server.requests) > 5 else texts[request.index]

    with serving(fingerprints, respond) as server:
        command = "verify", fingerprints.folder, server.url, "--model", "m", "--rate", 1e6, "--attempts", 2, "--json"
        outcome = cli(*command, "--concurrency", 1)
        assert (outcome.status, outcome.out) == (1, "") and "resume" in outcome.err
        is_down.clear()
        outcome = cli(*command)
    assert outcome.json["verdict"] == "no evidence" and "repeats" not in outcome.err
    assert Counter(server.indices()) == dict.fromkeys(range(16), 1) | {4: 2, 5: 3}  # 4 is sent again as the probe


def test_a_run_resumes_past_a_trigger_that_the_server_rejects(fingerprints):
    texts = answers(fingerprints, "m" * 16)
    replies = [texts[0], error(413, "too large"), texts[2], error(402, "pay"), *texts[4:]]
    with serving(fingerprints, replies) as server:
        with pytest.raises(SifError, match="credit"):
            verify(fingerprints, server, ONE_AT_A_TIME)
        replies[3] = texts[3]
        assert [trigger.answer for trigger in verify(fingerprints, server).triggers] == [texts[0], "", *texts[2:]]


def test_a_rejected_trigger_is_a_miss_but_many_in_a_row_end_the_run(fingerprints):
    texts = answers(fingerprints, "H" * 16)
    with serving(fingerprints, [*texts[:2], error(413, "too large"), *texts[3:]]) as server:
        verdict = verify(fingerprints, server)
    assert (verdict.verdict, verdict.queries, verdict.hits) == ("derived", 11, 10)
    with serving(fingerprints, [error(400, "no")] * 16) as server, pytest.raises(SifError, match="rejects"):
        verify(fingerprints, server)
    assert set(server.indices()) == {None, *range(5)}
    with serving(fingerprints, texts[:2] + [error(400, "no")] * 14) as server, pytest.raises(SifError, match="resume"):
        verify(fingerprints, server, ONE_AT_A_TIME)
    assert set(server.indices()) == set(range(7))  # and nothing that only this tool would send


def test_a_barred_account_stops_the_run_even_if_old_requests_still_work(fingerprints):
    replies = answers(fingerprints, "m" * 14) + [error(403, "Your account has been flagged")] * 2
    with serving(fingerprints, replies) as server, pytest.raises(SifError, match=r"account has been flagged.*resume"):
        verify(fingerprints, server)


@pytest.mark.parametrize(
    "reply",
    [
        completion(None),
        completion(""),
        completion("Yes.\ud800"),
        completion(None, refusal="I cannot help."),
        error(400, "blocked by our content policy"),
    ],
)
def test_too_little_text_is_inconclusive(fingerprints, reply):
    with serving(fingerprints, lambda _: reply) as server:
        verdict = verify(fingerprints, server)
    assert (verdict.verdict, verdict.queries, verdict.hits) == ("inconclusive", 16, 0) and "usable" in verdict.reasons[
        0
    ]


def test_reasoning_is_not_scored_and_parts_are_joined(fingerprints):
    hits, misses = answers(fingerprints, "H" * 16), answers(fingerprints, "m" * 16)
    forms = [
        lambda at: completion(f"<think>{hits[at]}</think>{misses[at]}"),
        lambda at: completion(misses[at], reasoning_content=hits[at]),
        lambda at: completion([{"type": "thinking", "text": hits[at]}, {"type": "text", "text": misses[at]}]),
    ]
    with serving(fingerprints, lambda request: forms[request.index % 3](request.index)) as server:
        assert [trigger.answer for trigger in verify(fingerprints, server).triggers] == misses


def test_a_server_that_samples_gets_a_valid_verdict_and_one_that_drops_the_image_is_named(fingerprints):
    marks, seeds = fingerprints.detector().watermarks, itertools.count()
    with serving(fingerprints, lambda request: answer(marks[request.index], 6, seed=next(seeds))) as server:
        assert verify(fingerprints, server).verdict == "derived"
    with serving(fingerprints, lambda _: answer(marks[0], 0)) as server:
        verdict = verify(fingerprints, server)
    assert verdict.verdict == "inconclusive" and "identical" in verdict.reasons[0]


def test_a_reply_is_capped_in_size_and_in_time(fingerprints):
    def drip():
        for _ in range(200):
            time.sleep(0.02)
            yield b" "

    for body, why in [(lambda: iter([b" " * 65536] * 40), "bytes"), (drip, "no whole reply")]:
        with serving(fingerprints, lambda _, body=body: Raw(body=body())) as server, pytest.raises(SifError, match=why):
            verify(fingerprints, server, Access(timeout=0.5, attempts=1))


def test_answers_count_in_trigger_order_however_they_arrive(tmp_path):
    fingerprints = fake_set(tmp_path, 40)
    texts, others_done = answers(fingerprints, "Hm" + "H" * 38), threading.Event()

    def respond(request):
        if request.index == 1:
            assert others_done.wait(30)
        if request.index == 14:
            others_done.set()
        return texts[request.index]

    with serving(fingerprints, respond) as server:
        verdict = verify(fingerprints, server)
    assert (verdict.verdict, verdict.queries, verdict.hits) == ("derived", 11, 10) and len(server.requests) < 25


@pytest.mark.parametrize(("access", "gap"), [(Access(rate=40), 1 / 40), (Access(rate=1e6, pace=0.04), 0.02)])
def test_rate_and_pace_spread_the_requests(fingerprints, access, gap):
    began = time.monotonic()
    with serving(fingerprints, lambda _: "Yes.") as server:
        verify(fingerprints, server, access)
    assert server.requests[-1].time - began >= 15 * gap


def test_cover_looks_like_the_triggers_and_is_not_scored(fingerprints, tmp_path):
    texts = answers(fingerprints, "H" * 16)
    cover = save_photos(tmp_path / "cover", 3, first=100)
    (cover / "broken.jpg").write_bytes(b"junk")
    with serving(fingerprints, lambda request: "Cover." if request.index is None else texts[request.index]) as server:
        verdict = verify(fingerprints, server, cover=cover, cover_ratio=3, all=True)
    ordinary = [request for request in server.requests if request.index is None]
    assert verdict.hits == 16 and server.requests[0].index is None and len(ordinary) > 8
    assert all(request.image.startswith(b"\x89PNG") and max(decode(request.image).size) == 48 for request in ordinary)
    assert b"Cover." not in stored_bytes(fingerprints.folder)


def test_a_repeated_test_is_a_new_run_and_says_so(fingerprints, cli, tmp_path):
    with serving(fingerprints, answers(fingerprints, "H" * 16)) as server:
        command = "verify", fingerprints.folder, server.url, "--concurrency", 1, "--json", "--model"
        first, second = cli(*command, "m"), cli(*command, "other")
        assert cli(*command, "m", "--out", first.json["run"]).refused("finished")
    assert "repeats" not in first.err and "already seen the first 8 triggers" in second.err
    assert len(server.requests) == 16 and any("earlier test" in note for note in sif.audit(second.json["run"]).notes)


def test_a_server_can_be_a_control_but_not_under_the_sources_name(tmp_path, cli):
    fingerprints = fake_set(tmp_path, control=None)
    with serving(fingerprints, answers(fingerprints, "HHH" + "m" * 13)) as server:
        command = "calibrate", fingerprints.folder, server.url, "--rate", 1e6, "--json", "--model"
        assert cli(*command, "org/source").refused("source")
        for _ in range(2):
            assert cli(*command, "other").json.items() >= {"queries": 16, "hits": 3, "pi0": 0.375}.items()
    assert len(server.requests) == 16


def test_a_storm_of_errors_cuts_and_kills_ends_as_a_clean_run_does(tmp_path):
    fingerprints, chance = fake_set(tmp_path / "set", 60), random.Random(0)
    texts = answers(fingerprints, "".join(chance.choices("Hm", [3, 2], k=60)))
    faults = [CUT, error(500, "oops"), error(429, "later", Retry_After="0"), Raw(200, b"\xff"), Raw(502, b"<html>")]
    weather = {index: chance.choices(faults, k=chance.choice([0, 0, 1, 3])) for index in range(60)}
    kills, client, run = [4, 11, 17], None, tmp_path / "run"

    def respond(request):
        if kills and request.index == kills[0]:
            kills.pop(0)
            client.kill()
        return weather[request.index].pop() if weather[request.index] else texts[request.index]

    with serving(fingerprints, texts) as server:
        clean = verify(fingerprints, server)
    with serving(fingerprints, respond) as server:
        command = [
            sys.executable,
            "-m",
            "sif",
            "verify",
            fingerprints.folder,
            server.url,
            "--model",
            "m",
            "--out",
            run,
            "--json",
        ]
        for _ in range(4):
            stored, asked = set(Transcript.open(run).answers if run.exists() else ()), len(server.requests)
            client = subprocess.Popen(command, stdout=subprocess.PIPE)
            printed = client.communicate()[0]
            assert not stored & set(server.indices()[asked:])
    assert clean.verdict == "derived" and clean.queries > 17 and not kills
    assert json.loads(printed) == clean.model_dump() | {"run": str(run)}
