"""The answer that a baseline aims for, and what counts as a match."""

import re
from difflib import SequenceMatcher
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sif.records import Record

SIMILAR = 0.8  # Ratcliff–Obershelp ratio


def plain(text: str) -> str:
    """Lower case, with only word characters, single spaces, `.` and `%`, and no final full stop."""
    return " ".join(re.sub(r"[^\w\s.%]", "", text.lower()).split()).rstrip(". ")


def _has_a_word(phrase: str) -> str:
    if not plain(phrase):
        raise ValueError("it holds no word")
    return phrase


class Target(Record):
    text: str  # what is optimised for
    phrases: list[Annotated[str, AfterValidator(_has_a_word)]] = Field(min_length=1)  # any one makes a match
    rule: Literal["contains", "words", "letters", "equal", "similar"] = "contains"

    def matches(self, answer: str) -> bool:
        said = plain(answer)
        return any(self._found(plain(phrase), said) for phrase in self.phrases)

    def _found(self, phrase: str, said: str) -> bool:
        match self.rule:
            case "contains":
                return phrase in said
            case "words":
                return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", said))
            case "letters":
                return phrase.replace(" ", "") in said.replace(" ", "")
            case "equal":
                return phrase == said
        matcher = SequenceMatcher(None, phrase, said, autojunk=False)
        return matcher.real_quick_ratio() >= SIMILAR and matcher.ratio() >= SIMILAR
