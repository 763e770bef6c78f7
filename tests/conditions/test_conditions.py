import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from support.fakes import Scripted
from support.mock_server import serving

from sif import Access, InputError
from sif.conditions.alterations import TABLE, Altered, parse_alteration
from sif.conditions.paraphrase import Paraphrased
from sif.conditions.parsing import parse_conditions
from sif.detection.rates import wilson_interval
from sif.inputs.photos import decode, encode
from sif.responders.api.client import Endpoint
from sif.responders.base import Query

PIXELS = np.random.default_rng(0).integers(64, 192, (200, 300, 3), dtype=np.uint8)
QUERY = Query(0, "Describe it.", encode(Image.fromarray(PIXELS)))


def pixels(condition):
    return np.asarray(decode(parse_alteration(condition)(QUERY).image), float)


@pytest.mark.parametrize(("kind", "magic"), [("jpeg", b"JFIF"), ("webp", b"WEBP")])
def test_compression_sends_that_format_and_loses_more_at_lower_quality(kind, magic):
    query = parse_alteration(kind)(QUERY)
    assert magic in query.image[:12] and query.media_type == f"image/{kind}"
    assert 0 < np.std(pixels(f"{kind}:95") - PIXELS) < np.std(pixels(f"{kind}:20") - PIXELS)


def test_geometry_and_blur():
    assert pixels("resize:150").shape == (100, 150, 3)
    assert np.array_equal(pixels("crop:0.1"), PIXELS[20:-20, 30:-30])
    assert pixels("blur:2").std() < PIXELS.std() / 3


def test_what_puts_an_image_off_the_models_grid():
    assert np.array_equal(pixels("shift:3")[3:, 3:], PIXELS[:-3, :-3])
    square = pixels("pad")
    assert square.shape == (300, 300, 3) and np.array_equal(square[50:250], PIXELS) and not square[:50].any()
    assert np.array_equal(pixels("nearest:2")[::2, ::2], PIXELS)
    assert pixels("bilinear:2").shape == (400, 600, 3) and pixels("bilinear:2").std() < 0.8 * PIXELS.std()
    assert np.array_equal(pixels("rotate:180"), PIXELS[::-1, ::-1])


@pytest.mark.parametrize("name", TABLE)
def test_each_alteration_is_repeatable_and_needs_no_image(name):
    alter = parse_alteration(name)
    assert alter(QUERY) == alter(QUERY) != QUERY
    assert alter(Query(0, "Hello.", b"")).image == b""


def test_noise_has_its_stated_size():
    assert np.std(pixels("gaussian:0.04") - PIXELS) == pytest.approx(0.04 * 255, rel=0.02)
    assert np.abs(pixels("uniform:0.04") - PIXELS).max() == 10


def test_conditions_combine_around_an_endpoint():
    (condition,) = parse_conditions(["resize:60 + jpeg+sample:0.8:0.9+length:30+system:Be brief: 1+1."])
    with serving(None, lambda _: "Yes.") as server:
        responder = Endpoint(server.url, "m", Access())
        for alter in reversed(condition.alterations):
            responder = Altered(responder, alter)
        assert [reply.text for reply in responder.answer([QUERY])] == ["Yes."]
    (request,) = server.requests
    assert request.body.items() >= {"temperature": 0.8, "top_p": 0.9, "max_tokens": 30}.items()
    assert request.body["messages"][0] == {"role": "system", "content": "Be brief: 1+1."}
    assert b"JFIF" in request.image[:12] and decode(request.image).size == (60, 40)


def test_an_endpoint_paraphrases_each_sentence_and_sees_no_image():
    with serving(None, lambda request: request.body["messages"][0]["content"][0]["text"].upper()) as server:
        responder = Paraphrased(
            Scripted(["A cat sits. It naps!\n\nEnd"]), Endpoint(server.url, "m", Access()), "<{text}>"
        )
        assert [reply.text for reply in responder.answer([QUERY])] == ["<A CAT SITS.> <IT NAPS!> <END>"]
    assert not any(request.image for request in server.requests)


def test_sampling_stands_for_the_papers_ten_settings():
    queries = [condition.alterations[0](QUERY) for condition in parse_conditions(["4bit+sampling"])]
    assert {(query.temperature, query.top_p) for query in queries} == {
        (t, p) for t in (0.2, 0.4, 0.6, 0.8, 1) for p in (0.9, 1)
    }


@pytest.mark.parametrize(
    "condition",
    ["jpg", "jpeg:high", "jpeg:101", "crop:0.5", "sample:0", "prune:all", "4bit:2", "lora", "model:", "pad:1", ""],
)
def test_a_bad_condition_is_refused(condition):
    with pytest.raises(InputError):
        parse_conditions([condition])


@pytest.mark.parametrize(("hits", "answers"), [(0, 12), (5, 48), (48, 48)])
def test_the_interval_is_wilsons(hits, answers):
    assert wilson_interval(hits, answers) == pytest.approx(
        binomtest(hits, answers).proportion_ci(method="wilson"), abs=1e-6
    )
