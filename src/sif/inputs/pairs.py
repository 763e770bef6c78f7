"""A baseline's questions, each with the answer that it aims for."""

from pathlib import Path

from pydantic import Field, ValidationError

from sif.detection.targets import Target
from sif.errors import InputError
from sif.inputs.tables import Row, read_table
from sif.records import Record, first_complaint

MAX_PAIRS = 10_000


class Pair(Record):
    """A question, and the answer that a trigger should draw."""

    question: str = Field(min_length=1)
    target: Target


def read_pairs(path: Path) -> list[Pair]:
    """A table of `question` and `target`; `match` may list phrases between bars, and `rule` say how they match."""
    pairs: list[Pair] = []
    for row in read_table(path, ["question", "target"], ["match", "rule"]):
        if len(pairs) == MAX_PAIRS:
            raise InputError(f"{path} has over {MAX_PAIRS:,} pairs: keep fewer.")
        pairs.append(_pair_in(path, row))
    if not pairs:
        raise InputError(f"{path} holds no pair: add rows of question and target.")
    return pairs


def _pair_in(path: Path, row: Row) -> Pair:
    cells = {name: " ".join(text.split()) for name, text in row.cells.items()}
    if not (cells["question"] and cells["target"]):
        raise InputError(f"{path}, {row.place}, lacks a question or a target: fill it in, or delete it.")
    phrases = [phrase.strip() for phrase in cells["match"].split("|")] if cells["match"] else [cells["target"]]
    rule = cells["rule"].lower() or "contains"
    try:
        target = Target.model_validate({"text": cells["target"], "phrases": phrases, "rule": rule})
    except ValidationError as error:
        raise InputError(f"{path}, {row.place}, cannot be used ({first_complaint(error)}): correct it.") from None
    return Pair(question=cells["question"], target=target)
