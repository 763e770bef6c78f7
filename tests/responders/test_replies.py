"""The forms that a reply takes, and what each kind of failure does to a run."""

import gzip
import json
import threading
import tracemalloc
import zlib

import brotli
import pytest
from support.fakes import answers
from support.mock_server import CUT, Raw, chunk, completion, error, events, serving

import sif
from sif import Access, InputError, SifError
from sif.responders.api.client import Endpoint
from sif.responders.base import Query

pytestmark = pytest.mark.usefixtures("quick_retries")

QUICK = Access(rate=1e6, concurrency=1, attempts=2)
TEXT = "Un café près de la gare."
WHOLE = json.dumps(completion(TEXT).body, ensure_ascii=False)
PIECES = [chunk(role="assistant"), chunk(TEXT[:6]), chunk(TEXT[6:]), chunk(finish_reason="stop")]
STREAM = {"Content-Type": "text/event-stream"}


def text_from(respond, access=QUICK):
    with serving(None, respond) as server:
        (reply,) = Endpoint(server.url, "m", access).answer([Query(0, "Describe it.", b"image")])
    return reply.text


def verify(fingerprints, server, access=QUICK):
    return sif.verify(fingerprints.folder, server.url, model="m", access=access, all=True)


def raw_deflate(data):
    return zlib.compress(data, wbits=-zlib.MAX_WBITS)


FORMS = {
    "gzip": Raw(body=gzip.compress(WHOLE.encode()), headers={"Content-Encoding": "gzip"}),
    "deflate": Raw(body=zlib.compress(WHOLE.encode()), headers={"Content-Encoding": "deflate"}),
    "raw deflate": Raw(body=raw_deflate(WHOLE.encode()), headers={"Content-Encoding": "deflate"}),
    "brotli": Raw(body=brotli.compress(WHOLE.encode()), headers={"Content-Encoding": "br"}),
    "twice": Raw(body=gzip.compress(zlib.compress(WHOLE.encode())), headers={"Content-Encoding": "deflate, GZIP"}),
    "byte order mark": Raw(body=WHOLE.encode("utf-8-sig"), headers={"Content-Type": "text/plain; charset=utf-8"}),
    "UTF-16": Raw(body=WHOLE.encode("utf-16")),
    "Latin-1": Raw(body=WHOLE.encode("latin-1"), headers={"Content-Type": "application/json; charset=ISO-8859-1"}),
    "no such charset": Raw(body=WHOLE.encode(), headers={"Content-Type": "application/json; charset=zlib"}),
    "no charset": Raw(body=WHOLE.encode(), headers={"Content-Type": "application/json; charset=PunyCode"}),
    "padded": Raw(body=b"\n\n  " + WHOLE.encode()),
    "stream": Raw(body=events(*PIECES, {"choices": [], "usage": None}), headers=STREAM),
    "stream without its type or its end": Raw(body=events(*PIECES, end="")),
    "stream with comments": Raw(body=(b": ping\n\nevent: message\n" + events(*PIECES)).replace(b"\n", b"\r\n")),
    "stream without blank lines": Raw(body=events(*PIECES).replace(b"\n\n", b"\n").replace(b"data: ", b"data:")),
    "stream of whole answers": Raw(body=events(completion(TEXT[:6], None).body, completion(TEXT).body)),
    "compressed stream": Raw(body=gzip.compress(events(*PIECES)), headers=STREAM | {"Content-Encoding": "gzip"}),
    "long stream": Raw(body=events(*[chunk(reasoning="hm " * 999)] * 500, *PIECES), headers=STREAM),
    "JSON Lines": Raw(body="\n".join(map(json.dumps, PIECES)).encode()),
    "JSON array": Raw(body=PIECES),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_reply_gives_the_same_text(form):
    assert text_from(lambda _: FORMS[form]) == TEXT


def test_a_stream_keeps_odd_characters():
    pieces = [chunk("a\u2028b \ud83d"), chunk("\ude00", "stop")]
    body = "".join(f"data: {json.dumps(piece)}\n\n" for piece in pieces).replace("\\u2028", "\u2028")
    assert text_from(lambda _: Raw(body=body.encode())) == "a\u2028b 😀"


def test_a_stream_is_over_at_its_end_mark():
    has_text = threading.Event()

    def lingering():
        yield events(*PIECES)
        has_text.wait(30)

    assert text_from(lambda _: Raw(body=lingering()), Access(timeout=10, attempts=1)) == TEXT
    has_text.set()


@pytest.mark.parametrize(
    "broken",
    [events(*PIECES[:2], end=""), events(*PIECES)[:-40], events(*PIECES[:2], {"error": {"message": "overloaded"}})],
)
def test_a_broken_stream_is_asked_again(broken):
    replies = [Raw(body=events(*PIECES)), Raw(body=broken, headers=STREAM)]
    assert text_from(lambda _: replies.pop()) == TEXT


def test_a_server_that_only_streams_is_asked_for_a_stream():
    def respond(request):
        if request.body.get("stream"):
            return FORMS["stream"]
        return error(400, "This model only support stream mode, please enable the stream parameter.")

    assert text_from(respond) == TEXT


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("br", lambda data: brotli.compress(data, 0, 4))]
)
def test_a_compressed_reply_is_not_unpacked_past_the_limit(coding, compress):
    bomb = Raw(body=compress(bytes(60 << 20)), headers={"Content-Encoding": coding})
    tracemalloc.start()
    try:
        with pytest.raises(SifError, match="bytes"):
            text_from(lambda _: bomb)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(403, "Your account has been flagged"), "account has been flagged"),
        (error(400, "Your organization was disabled under our content policy"), "organization was disabled"),
        (error(403, "Zugang verweigert"), "Zugang verweigert"),
        (error(400, "The trial is over"), "The trial is over"),
        (error(401, "Token expired"), "Token expired"),
        (Raw(200, b"<html><style>p {}</style><title>Please sign in</title></html>"), "200: Please sign in"),
        (Raw(302, b"Moved to the login", {"Location": "/login"}), "Moved to the login"),
        (Raw(200, {"error": "Daily limit reached"}), "Daily limit reached"),
    ],
)
def test_a_lockout_near_the_end_is_a_stop_that_resumes(fingerprints, reply, words):
    texts = answers(fingerprints, "H" * 16)
    with serving(fingerprints, lambda request: reply if is_locked_out() else texts[request.index]) as server:

        def is_locked_out():
            return len(server.requests) > limit

        limit = 14
        with pytest.raises(SifError, match=f"{words}.*resume"):
            verify(fingerprints, server)
        assert 15 not in server.indices()
        limit = 99
        assert verify(fingerprints, server).hits == 16


@pytest.mark.parametrize("place", [0, 7, 15])
@pytest.mark.parametrize(
    "reply",
    [
        error(400, "data_inspection_failed"),
        error(403, "Input was flagged"),
        error(403, "Access to this image is blocked"),
        error(500, "decoding failed"),
        CUT,
    ],
)
def test_one_image_that_always_fails_is_a_miss(fingerprints, reply, place):
    replies = answers(fingerprints, "H" * 16)
    replies[place] = reply
    with serving(fingerprints, replies) as server:
        verdict = verify(fingerprints, server)
    assert (verdict.verdict, verdict.hits) == ("derived", 15)


def test_a_server_that_recovers_late_loses_no_answer():
    replies = [TEXT, "A picture.", error(500, "down"), error(500, "down")]
    assert text_from(lambda _: replies.pop()) == TEXT


@pytest.mark.parametrize(
    "reply",
    [
        completion("", "length", reasoning="Let me look at it first, and"),
        completion("<think>Let me look at it first, and", "length"),
        completion("It shows a", "length", reasoning_content="Let me look at it first."),
        completion(None, "length"),
        completion(None, reasoning_content="The whole answer."),
        completion([{"type": "thinking", "thinking": "Let me look."}]),
        Raw(body=events(chunk(reasoning_content="Let me"), chunk(finish_reason="length"))),
    ],
)
def test_reasoning_without_an_answer_stops_at_the_first_trigger(fingerprints, reply):
    with serving(fingerprints, lambda _: reply) as server, pytest.raises(InputError, match=r"reasoning.*max_tokens"):
        verify(fingerprints, server)
    assert server.indices() == [0]


def test_one_image_that_outlasts_a_raised_limit_is_a_miss(fingerprints):
    replies = answers(fingerprints, "H" * 16)
    replies[3] = completion("", "length", reasoning="Wait, wait, wait")
    with serving(fingerprints, replies) as server:
        assert verify(fingerprints, server, Access(body={"max_tokens": 4000}, rate=1e6)).hits == 15
        with pytest.raises(InputError, match="reasoning"):
            verify(fingerprints, server, Access(body={"max_tokens": 200}, rate=1e6))


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Unexpected endpoint or method."},
        {"detail": "Not Found"},
        {"code": 404, "msg": "no"},
        b"It is running",
        b"<h1>Get your API key</h1>",
    ],
)
def test_a_wrong_path_behind_status_200_names_the_remedy(fingerprints, cli, body):
    with serving(fingerprints, lambda _: Raw(200, body)) as server:
        assert cli("verify", fingerprints.folder, server.url, "--model", "m").refused("/v1")
    assert len(server.requests) == 1
