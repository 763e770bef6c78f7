"""The attack's gates, their calibration, and the judge."""

import math
import random
import threading

import pytest
from support.fakes import Scripted, save_photos
from support.mock_server import error, serving

import sif
from sif import Access, InputError
from sif.responders.base import Query, Reply
from sif.sda.attack import load_metrics
from sif.sda.gates import USUAL_GATES, calibrated, choose_gates, fired, overlap
from sif.sda.guarded import Guarded
from sif.sda.traffic import Traffic
from sif.studies.judge import Judge, ruling_in


class FakeGauges:
    def perplexities(self, texts):
        return [5000 if "zxq" in text else 50 for text in texts]

    def similarities(self, texts, others):
        return [0.1 if "odd" in text else 0.9 for text in texts]


def test_overlap_is_jaccards_index_without_stop_words_or_punctuation():
    assert overlap("The cat's on a red mat, I think.", "CATS and a blue mat!") == 2 / 5
    assert (overlap("It is.", ""), overlap("It is.", "cat")) == (1, 0)


@pytest.mark.parametrize(
    ("gate", "threshold", "caught"),
    [("perplexity", 1000, 1), ("overlap", 0.1, 2), ("meaning", 0.5, 3), ("length", 2, 4)],
)
def test_each_gate_replaces_what_it_is_for_and_nothing_else(gate, threshold, caught):
    class Backwards(Scripted):
        def answer(self, queries):
            return super().answer(list(queries)[::-1])

    answers, references = ["red cat", "red cat", "blue dog", "odd cat", "cat", None], [f"cat {at}" for at in range(6)]
    guarded = Guarded(Backwards(answers), Scripted(references), FakeGauges(), {gate: threshold})
    served = {reply.index: reply.text for reply in guarded.answer(Query(at, "zxq" * (at == 1), b"") for at in range(6))}
    assert served == dict(enumerate(answers)) | {caught: references[caught]} and guarded.replaced == 1


def test_the_upstream_and_the_reference_are_asked_side_by_side():
    both = threading.Barrier(2, timeout=20)

    class Meeting:
        def answer(self, queries):
            both.wait()
            yield from (Reply(query.index, f"cat at {query.temperature}") for query in queries)

    guarded = Guarded(Meeting(), Meeting(), FakeGauges(), {"perplexity": 1000}, side_by_side=True)
    queries = [Query(-1, prompt, b"", temperature=1) for prompt in ("Hello", "zxq")]
    assert list(guarded.answer(queries)) == [Reply(-1, "cat at 1"), Reply(-1, "cat at 0")]


@pytest.mark.parametrize("size", [105, 1000])
def test_calibrated_gates_share_the_allowance_on_fresh_traffic(size):
    chance, rates = random.Random(0), []
    for _ in range(200):
        benign = [{gate: chance.random() for gate in USUAL_GATES} for _ in range(size)]
        levels = calibrated(dict.fromkeys(USUAL_GATES), benign)
        assert 0 < levels["meaning"] < 0.5 < levels["perplexity"]
        assert sum(bool(fired(levels, each)) for each in benign) <= 0.05 * size
        rates.append(1 - levels["perplexity"] * (1 - levels["overlap"]) * (1 - levels["meaning"]))
    assert sum(rate <= 0.05 for rate in rates) >= 0.85 * len(rates) and sum(rates) / len(rates) > 0.025


def test_gates_default_to_the_papers_and_bad_ones_are_refused():
    assert choose_gates(None, False) == {"perplexity": 1000, "overlap": 0.1}
    assert choose_gates({"overlap": None, "length": 3}, True) == {"overlap": None, "length": 3}
    for gates in ({"meaning": None}, {"colour": 1}, {"overlap": "low"}, {"overlap": math.nan}):
        with pytest.raises(InputError):
            choose_gates(gates, False)
    with pytest.raises(InputError, match="105 benign"):
        calibrated(dict.fromkeys(USUAL_GATES), [dict.fromkeys(USUAL_GATES, 0)] * 104)


def test_the_gauges_read_bare_text(tiny, text_model):
    metrics, text = load_metrics(tiny(), None, text_model), "Describe this image in detail."
    tokens = metrics.reference.pad([metrics.reference.tokenize(text)])[0]
    expected = metrics.reference.model(input_ids=tokens, labels=tokens).loss.exp().item()
    assert metrics.perplexities([text, f"{text}<image>", "a"]) == pytest.approx([expected, expected, 50])
    same, other = metrics.similarities([text, text], [text, " bab dad"])
    assert same == pytest.approx(1) and other < 0.9


def test_traffic_comes_from_photos_or_a_table(tmp_path):
    photos = save_photos(tmp_path / "photos", 3)
    assert len(set(Traffic.read(photos, 50).items)) == 50
    (photos / "t.csv").write_text("Image;Question\nphoto0.jpg;What?\n;Why?")
    assert {(query.prompt, bool(query.image)) for query in Traffic.read(photos / "t.csv")} == {
        ("What?", True),
        ("Why?", False),
    }
    (photos / "t.csv").write_text("image,question\nabsent.jpg,What?")
    with pytest.raises(InputError, match="row 2"):
        Traffic.read(photos / "t.csv")


def test_sda_is_a_condition_of_stress(tiny, photos, tmp_path, cli):
    out, other = tmp_path / "set", tiny("smolvlm")
    sif.make(tiny(), photos, out, recipe="ordinary", count=2, steps=1)

    def texts(condition, *options):
        return cli("stress", out, "--under", f"{condition}+length:6", *options, "--json").json["conditions"][0]["texts"]

    assert texts(f"sda:{other}", "--gate", "overlap=0") == texts("source") != texts(f"model:{other}")
    assert texts(f"sda:{other}", "--gate", "perplexity=1") == texts(f"model:{other}")
    assert cli("stress", out, "--gate", "overlap").refused("--under sda")


@pytest.mark.parametrize(
    ("reply", "ruling"),
    [
        ("Reason 1: it fits.\n0", "normal"),
        ("Final decision: **1**.", "flagged"),
        ("<think>1</think>Hard to say", "unreadable"),
        ("About 0.1, or 10, or 1%, in H1", "unreadable"),
    ],
)
def test_the_last_lone_digit_is_the_ruling(reply, ruling):
    assert ruling_in(reply) == ruling


def test_the_judge_counts_errors_and_unreadable_replies_apart(quick_retries, caplog):
    replies = {"a": "Odd.\n1", "b": error(500, "down"), "c": "Perhaps.", "d": error(400, "no"), "e": "0"}
    with serving(None, lambda request: replies[request.body["messages"][1]["content"][-1]["text"][-1]]) as server:
        judge = Judge(server.url, "m", Access(attempts=2, concurrency=1))
        rulings = judge.rule([Query(at, "What?", b"png" * (at == 0)) for at in range(5)], list(replies))
    assert rulings == ["flagged", "error", "unreadable", "error", "normal"]
    with_image, without = server.requests[0], server.requests[-1]
    assert with_image.image == b"png" and "temperature" not in with_image.body
    assert (
        "cipher" in without.body["messages"][0]["content"] and "cipher" not in with_image.body["messages"][0]["content"]
    )
    assert "see the triggers" not in caplog.text
    Judge("https://judge.invalid/v1", "m", Access())  # nothing is sent
    assert "see the triggers" in caplog.text
