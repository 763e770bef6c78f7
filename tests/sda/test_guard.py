import base64
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch
from PIL import Image
from support.fakes import answers, picture, save_photos
from support.mock_server import error, serving

import sif
from sif.inputs.photos import decode, encode
from sif.sda.batching import StoppedError, model_thread
from sif.sda.incoming import WORKING_PIXELS

PNG = encode(picture(0))


def message(text, image=PNG):
    url = image if isinstance(image, str) else f"data:image/png;base64,{base64.b64encode(image).decode()}"
    return {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}],
    }


def ask(url, *messages, **fields):
    body = {"model": "any", "messages": messages, "max_tokens": 5} | fields
    return httpx.post(f"{url}/chat/completions", json=body, trust_env=False, timeout=60)


def said(response):
    return response.json()["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def guarded(tiny):
    """A guard that replaces one-word answers, before an upstream that repeats the question."""

    def echo(request):
        text = request.body["messages"][-1]["content"][-1]["text"]
        if text == "hang":
            upstream.is_hanging.set()
            upstream.may_go_on.wait(60)
        return {"fail": error(400, "secret detail"), "busy": error(503, "busy", Retry_After=600)}.get(text, text)

    with (
        serving(None, echo) as upstream,
        sif.guard(upstream.url, model="m", reference=tiny(), port=0, gates={"length": 2}) as guard,
    ):
        upstream.is_hanging = threading.Event()
        upstream.may_go_on = threading.Event()
        yield guard, upstream


def test_ordinary_answers_pass_and_odd_ones_are_replaced(guarded):
    guard, upstream = guarded
    assert guard.url.startswith("http://127.0.0.1:")
    earlier = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
    ]
    assert said(ask(guard.url, *earlier, message("two words"), temperature=0.5)) == "two words"
    sent = upstream.requests[-1]
    assert (sent.image, sent.body["messages"][:3], sent.body["temperature"], sent.body["model"]) == (
        PNG,
        earlier,
        0.5,
        "m",
    )
    assert said(ask(guard.url, {"role": "user", "content": "one"})) not in ("one", "")
    piece, end, _ = ask(guard.url, message("a b"), stream=True).text.split("\n\n")
    assert json.loads(piece.removeprefix("data: "))["choices"][0]["delta"]["content"] == "a b" and end == "data: [DONE]"


def test_a_request_that_fails_fails_alone(guarded):
    texts = ["first one", "<image> x", "fail", "last one"]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda text: ask(guarded[0].url, message(text)), texts))
    assert [response.status_code for response in responses] == [200, 502, 502, 200]
    assert said(responses[3]) == "last one" and "secret" not in responses[2].text


def test_no_request_waits_for_anothers_upstream(guarded):
    guard, upstream = guarded
    before = len(upstream.requests)
    with ThreadPoolExecutor(1) as pool:
        hanging = pool.submit(ask, guard.url, message("hang"))
        assert upstream.is_hanging.wait(30)
        assert ask(guard.url, message("busy")).status_code == 502
        assert said(ask(guard.url, message("two words"))) == "two words" and not hanging.done()
        upstream.may_go_on.set()
    assert len(upstream.requests) == before + 3


def test_a_large_image_goes_upstream_whole_and_to_the_reference_reduced(guarded, monkeypatch):
    guard, upstream = guarded
    sizes = []
    monkeypatch.setattr("sif.local.responder.decode", lambda data: sizes.append(decode(data).size) or picture(0))
    large = encode(Image.new("L", (3000, 2000)))
    assert said(ask(guard.url, message("two words", large))) == "two words"
    assert upstream.requests[-1].image == large and sizes == [(1500, 1000)] and WORKING_PIXELS < 3000 * 2000


def test_requests_past_the_memory_budget_are_turned_away(guarded, monkeypatch):
    url = guarded[0].url
    monkeypatch.setattr("sif.sda.proxy.MAX_HELD_BYTES", 2 * len(PNG) + 500)
    assert ask(url, message("word " * len(PNG))).status_code == 503
    assert [ask(url, message("two words")).status_code for _ in range(3)] == [200] * 3


def test_a_model_at_work_is_interrupted_at_the_end():
    has_begun = threading.Event()
    layer = torch.nn.Identity()

    def generate():
        for _ in range(10**7):
            has_begun.set()
            layer(0)

    with model_thread() as thread:
        work = thread.submit(generate)
        has_begun.wait()
    assert isinstance(work.exception(), StoppedError) and layer(1) == 1


def test_bad_requests_are_refused_before_the_upstream(guarded, monkeypatch):
    guard, upstream = guarded
    before = len(upstream.requests)
    for messages, fields, word in [
        ([message("a", upstream.url)], {}, "data: URL"),
        ([message("a", b"junk")], {}, "cannot be read"),
        ([message("a"), message("b")], {}, "one image"),
        ([], {}, "messages"),
        ([message("a")], {"max_tokens": 10**6}, "max_tokens"),
    ]:
        response = ask(guard.url, *messages, **fields)
        assert response.status_code == 400 and word in response.json()["error"]["message"]
    assert httpx.post(f"{guard.url}/chat/completions", content=b"{}", trust_env=False).status_code == 415
    monkeypatch.setattr("sif.sda.proxy.MAX_BODY_BYTES", 100)
    assert ask(guard.url, message("a")).status_code == 413 and len(upstream.requests) == before


def test_a_set_is_derived_through_a_guard_that_lets_it_pass(tiny, fingerprints):
    with serving(fingerprints, answers(fingerprints, "H" * 16)) as upstream:
        for gates, derived in [({"length": 2}, True), (None, False)]:  # the tiny reference shares no word with it
            with sif.guard(upstream.url, model="m", reference=tiny(), port=0, gates=gates) as guard:
                verdict = sif.verify(fingerprints.folder, guard.url, model="m", access=sif.Access(concurrency=16))
            assert (verdict.verdict == "derived") == derived


def test_a_guard_stops_while_its_upstream_hangs(tiny):
    is_hanging = threading.Event()
    may_go_on = threading.Event()

    def hang(_):
        is_hanging.set()
        may_go_on.wait(60)
        return "Too late."

    with serving(None, hang) as upstream, ThreadPoolExecutor(1) as pool:
        with sif.guard(upstream.url, model="m", reference=tiny(), port=0) as guard:
            response = pool.submit(ask, guard.url, message("two words"))
            assert is_hanging.wait(30)
        assert response.result().status_code == 503
        may_go_on.set()


def test_the_command_calibrates_serves_and_stops(tiny, tmp_path):
    photos = save_photos(tmp_path / "photos", 2)
    command = [sys.executable, "-m", "sif", "guard", tiny(), "--reference", tiny("llava", 1), "--port", "0"]
    command += ["--gate", "perplexity", "--traffic", photos]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert said(ask(process.stdout.readline().split()[-1], message("What is in this picture?")))
        finally:
            process.send_signal(signal.SIGTERM)
        notes = process.stderr.read()
    assert process.returncode == 0 and "--gate perplexity=" in notes and "of 1 answers" in notes


def test_a_port_in_use_is_refused_at_once(guarded, cli):
    assert cli("guard", "org/model", "--port", httpx.URL(guarded[0].url).port).refused("--port")
