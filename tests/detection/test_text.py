import pytest
from hypothesis import given
from hypothesis import strategies as st

from sif.detection.text import visible_text


@pytest.mark.parametrize(
    "raw",
    [
        "<think>why</think>\n\nA cat.",
        "why</think>A cat.",
        "A <think>a</think>cat<think>b</think>.",
        "A cat.<think>cut short by the limit",
        "<THINKING>why</Thinking> A cat.",
        "<reasoning>why</reasoning><answer>A cat.</answer>",
        "<seed:think>why</seed:think>A cat.",
        "[THINK]why[/THINK]A cat.",
        "◁think▷why◁/think▷A cat.",
        "&lt;think&gt;why&lt;/think&gt;A cat.",
        "<|begin_of_thought|>why<|end_of_thought|><|begin_of_solution|>A cat.<|end_of_solution|>",
        "<|START_THINKING|>why<|END_THINKING|><|START_RESPONSE|>A cat.<|END_RESPONSE|>",
        "<|channel|>analysis<|message|>why<|end|><|start|>assistant<|channel|>final<|message|>A cat.",
        "<|channel>thought\nwhy<channel|>A cat.",
        '<details type="reasoning" done="true"><summary>Thought</summary>why</details>\nA cat.',
        "Thinking...\nwhy\n...done thinking.\n\nA cat.",
    ],
)
def test_reasoning_is_removed_in_every_spelling(raw):
    assert visible_text(raw) == "A cat."


@pytest.mark.parametrize("raw", ["<think>cut short by the limit", "[THINK]cut", "<think>a</think> "])
def test_reasoning_alone_leaves_nothing(raw):
    assert visible_text(raw) == ""


@pytest.mark.parametrize(
    "space",
    [*"\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u205f\u3000\u1680\u2800\u3164\t▁Ġ", "  ", "&nbsp;", " \u200b", " \r\n"],
)
def test_every_spelling_of_a_space_is_one(space):
    assert visible_text(f"A small cat.{space}".replace(" ", space)) == "A small cat."


def test_invisible_marks_and_ligatures_do_not_split_words():
    assert visible_text("\ufeffA ﬂuf\xadfy ca\u2060t.") == "A fluffy cat."


@pytest.mark.parametrize(
    "text",
    ["A cat.\n\n- It is grey.\n- It sleeps.", "I think so. <details>More</details> 2 < 3...", "Thinking...\nNo."],
)
def test_ordinary_text_is_left_alone(text):
    assert visible_text(text.replace("\n", "\r\n")) == text


@given(st.text())
def test_no_text_keeps_a_double_space_or_a_carriage_return(text):
    shown = visible_text(text)
    assert not any(odd in shown for odd in ("  ", "\r", "\xa0")) and shown == shown.strip()
