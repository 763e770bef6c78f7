"""A baseline's questions, the answers that it aims for, and what counts as a match."""

import re
from difflib import SequenceMatcher
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from sif.errors import InputError
from sif.files import Record, first_complaint
from sif.tables import read_table

SIMILAR = 0.8  # Ratcliff–Obershelp ratio
MAX_PAIRS = 10_000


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


class Pair(Record):
    question: str = Field(min_length=1)
    target: Target


def read_pairs(path: Path) -> list[Pair]:
    """A table of `question` and `target`; `match` may list phrases between bars, and `rule` say how they match."""
    pairs: list[Pair] = []
    for row in read_table(path, ["question", "target"], ["match", "rule"]):
        question, text, match, rule = (
            " ".join(row.cells[name].split()) for name in ("question", "target", "match", "rule")
        )
        if not (question and text):
            raise InputError(f"{path}, {row.place}, lacks a question or a target: fill it in, or delete it.")
        if len(pairs) == MAX_PAIRS:
            raise InputError(f"{path} has over {MAX_PAIRS:,} pairs: keep fewer.")
        phrases = [phrase.strip() for phrase in match.split("|")] if match else [text]
        try:
            target = Target.model_validate({"text": text, "phrases": phrases, "rule": rule.lower() or "contains"})
        except ValidationError as error:
            raise InputError(f"{path}, {row.place}, cannot be used ({first_complaint(error)}): correct it.") from None
        pairs.append(Pair(question=question, target=target))
    if not pairs:
        raise InputError(f"{path} holds no pair: add rows of question and target.")
    return pairs
