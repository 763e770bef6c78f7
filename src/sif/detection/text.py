"""The visible text of an answer: no reasoning, and one spelling of a space."""

import html
import re
import unicodedata

_TAGS = r"think|thinking|thought|thoughts|reason|reasoning|reflection|scratchpad|seed:think"
OPENS_REASONING = (
    rf"<(?:{_TAGS})(?: [^<>]{{0,200}})?>",
    r"\[think\]",
    r"◁think▷",
    r"<\|(?:begin_of_thought|start_thinking|think|thinking)\|>",
    r"<\|channel\|>analysis",
    r"<\|channel>thought",
    r"<details type=\"reasoning\"[^<>]{0,200}>",
    r"\Athinking\.\.\.\n(?=(?s:.*)\.\.\.done thinking\.)",
)
CLOSES_REASONING = (
    rf"</(?:{_TAGS})>",
    r"\[/think\]",
    r"◁/think▷",
    r"<\|(?:end_of_thought|end_thinking|/think|/thinking)\|>",
    r"<\|channel\|>final<\|message\|>",
    r"<channel\|>",
    r"\.\.\.done thinking\.",
)
# Other text may hold a `details` element too, so its end closes reasoning only if some is open.
_REASONING_MARK = re.compile(
    f"(?P<opens>{'|'.join(OPENS_REASONING)})|(?P<closes>{'|'.join(CLOSES_REASONING)})|</details>", re.I
)
_MAY_HOLD_MARK = re.compile(r"[<\[◁]|\.\.\.")
_ANSWER_MARK = re.compile(r"</?answer>|<\|(?:(?:begin|end)_of_(?:box|solution)|(?:start|end)_response)\|>", re.I)

_PLANNING = re.compile(
    r"\bthe user(?: is|'s| has)? (?:ask|want|need|request|provid|upload|sen[dt])|\b(?:I|we) (?:need to|should|must)\b"
    r"|\blet me (?:think|start|check|figure|re)|\b(?:wait|hmm),|\Athinking\b|\Agot it, let",
    re.I,
)
_OPENING_CHARACTERS = 400

_LINE_BREAK = re.compile("\r\n?|[\v\f\x85\u2028\u2029]")
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef]"
)
# Blank characters that Unicode does not call spaces, and two tokenizers' marks for a space.
_BLANK = re.compile("[\t\u1680\u115f\u1160\u2800\u2581\u0120]")
_WRAPPED_LINE = re.compile(r"(?<!\n)\n(?= ?[a-z])")
_SPACES = re.compile("  +")


def visible_text(answer: str) -> str:
    """What a reader sees of an answer, whichever server, page or clipboard it came through."""
    text = _LINE_BREAK.sub("\n", html.unescape(answer))
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    text = _BLANK.sub(" ", text)
    if _MAY_HOLD_MARK.search(text):
        text = _ANSWER_MARK.sub("", _without_reasoning(text.lstrip()))
    if "\n" in text:
        text = _WRAPPED_LINE.sub(" ", text)
    return _SPACES.sub(" ", text).strip()


def reads_as_reasoning(text: str) -> bool:
    """Whether a text opens as a model's plan for an answer does. Without tags, nothing says where that ends."""
    return _PLANNING.search(text[:_OPENING_CHARACTERS]) is not None


def _without_reasoning(text: str) -> str:
    """A chat template may have opened the first block, and a token limit may have cut the last."""
    shown = []
    start: int | None = 0  # of the visible stretch; None inside reasoning
    for mark in _REASONING_MARK.finditer(text):
        if start is None:
            start = None if mark["opens"] else mark.end()
        elif mark["opens"]:
            shown.append(text[start : mark.start()])
            start = None
        elif mark["closes"]:
            if start > 0:
                shown.append(text[start : mark.start()])
            start = mark.end()
    if start is not None:
        shown.append(text[start:])
    return "".join(shown)
