"""A baseline's questions, each with the answer that it aims for."""

from pathlib import Path

from pydantic import Field, ValidationError

from sif.detection.targets import Target
from sif.errors import InputError
from sif.inputs.tables import read_table
from sif.records import Record, first_complaint

MAX_PAIRS = 10_000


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
