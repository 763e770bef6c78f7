"""Templates that think, that hold the date, or that are for text alone."""

import random
from datetime import datetime

import pytest
from support.fakes import picture
from support.tiny import edit_json

from sif.errors import InputError
from sif.inputs.photos import encode
from sif.local.preflight import check_source, require_source
from sif.local.responder import THINKING_TOKENS, LocalResponder
from sif.local.vlm import VLM
from sif.responders.base import Query


def with_template(folder, before="", after=""):
    template = folder / "chat_template.jinja"
    template.write_text(before + template.read_text() + after)
    return VLM.load(str(folder))


def saying(vlm, text):
    """Make the model say this text, as far as its limit of tokens allows."""
    vlm.generate = lambda inputs, max_tokens, **_: [vlm.tokenize(text)[:max_tokens]]
    return vlm


def ask(vlm, max_tokens=20):
    (reply,) = LocalResponder(vlm).answer([Query(0, "What is it?", encode(picture(0)), max_tokens=max_tokens)])
    return reply.text


def test_thinking_is_turned_off_and_recorded(tiny):
    vlm = VLM.load(tiny("qwen3_5"))
    prompt = vlm.encode(["What is it?"], [picture(0)]).tensors["input_ids"]
    assert vlm.decode(prompt.tolist())[0].endswith("<think></think>")
    assert vlm.identity(tiny("qwen3_5")).template == {"enable_thinking": False}
    assert "template" not in VLM.load(tiny()).identity(tiny()).model_dump()


def test_a_switch_that_is_off_by_default_is_recorded_since_a_server_may_turn_it_on(copy):
    assert with_template(copy(), "{% if thinking %}<think>{% endif %}").chat.settings == {"thinking": False}


def test_a_source_that_must_think_is_refused(copy, tiny):
    with pytest.raises(InputError, match=r"always thinks.*servers hide"):
        require_source(with_template(copy(), after="<think>\n"), "source")
    with pytest.raises(InputError, match="always thinks"):
        check_source(saying(VLM.load(tiny()), "<think>bab"), "source", picture(0))


def test_a_suspect_that_must_think_is_scored_on_what_follows(copy, tiny):
    reasoning = " bab" * 50
    by_template = with_template(copy(), after="<think>\n")
    assert ask(saying(by_template, f"{reasoning}</think>\n\ndad fal")) == "dad fal"
    assert ask(saying(VLM.load(tiny()), f"<think>{reasoning}</think>dad fal")) == "dad fal"
    assert ask(saying(by_template, "</think>a" + " dad" * 9), max_tokens=3) == "a dad dad"
    assert ask(saying(by_template, " bab" * 2 * THINKING_TOKENS + "</think>dad")) == ""


def test_a_system_prompt_that_only_mentions_thinking_opens_none(copy):
    assert not with_template(copy(), "Do not write <think>. ").chat.opens_thinking


def test_the_date_in_a_template_can_be_varied(tiny):
    dated = VLM.load(tiny("mistral3"))
    rng = random.Random(0)
    dates = [dated.chat.random_date(rng) for _ in range(3)]
    for date in [*dates, None]:
        prompt = dated.encode(["What is it?"], [picture(0)], date=date).tensors["input_ids"]
        assert f"{date or datetime.now():%Y-%m-%d}" in dated.decode(prompt.tolist())[0]
    state = rng.getstate()
    assert len(set(dates)) == 3 and VLM.load(tiny()).chat.random_date(rng) is None and rng.getstate() == state


@pytest.mark.parametrize(
    "message",
    ["{{ m['role'] + ': ' + m['content'] }}", "{{ m['content'] }}", "{{ m['content'][-1]['text'] }}"],
    ids=["fails on parts", "prints the parts", "drops the image"],
)
def test_a_template_for_text_alone_is_refused(copy, message):
    folder = copy()
    (folder / "chat_template.jinja").write_text("{% for m in messages %}" + message + "{% endfor %}")
    with pytest.raises(InputError, match=r"chat template.*copy chat_template\.jinja"):
        VLM.load(str(folder))


def test_bare_text_starts_with_bos_where_the_model_expects_one(copy, tiny):
    assert VLM.load(tiny()).start_tokens == []
    assert VLM.load(tiny("gemma4")).start_tokens == [1]  # its template writes one
    folder = copy()
    bos_then_text = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    adds_bos = {
        "type": "TemplateProcessing",
        "single": bos_then_text,
        "pair": [*bos_then_text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    edit_json(folder / "tokenizer.json", post_processor=adds_bos)
    assert VLM.load(str(folder)).start_tokens == [1]
