"""The sheet of questions for a chat page, and the same sheet filled in."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sif.detection.verdict import trigger_id
from sif.errors import InputError
from sif.inputs.tables import Row, read_table
from sif.responders.base import Query, Replies, Reply
from sif.store.triggers import NO_IMAGE, Question

FORMULA_START = re.compile("[-=+@]")
FORMULA_ERRORS = re.compile(r"#(NAME\?|VALUE!|REF!|ERROR!)|Err:5\d\d")


def image_name(trigger: Question) -> str:
    """Like any upload's name, in order, and particular to its set."""
    return f"IMG_{trigger_id(trigger.index)}_{trigger.image[:6]}.png"


def blank_sheet(triggers: Sequence[Question], suffix: str) -> bytes:
    """A CSV file with a row for each trigger, and `suffix` after each prompt."""
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(["id", "image", "prompt", "answer"])
    for trigger in triggers:
        prompt = trigger.prompt + suffix
        if FORMULA_START.match(prompt):
            prompt = f" {prompt}"  # unlike an apostrophe, a space does no harm when it is pasted into the chat
        image = "" if trigger.image == NO_IMAGE else f"images/{image_name(trigger)}"
        rows.writerow([trigger_id(trigger.index), image, prompt, ""])
    return text.getvalue().encode("utf-8-sig")  # with the mark, Excel reads and saves it as UTF-8


@dataclass(frozen=True)
class Sheet:
    """A filled sheet as a responder."""

    answers: dict[int, str]

    @classmethod
    def read(cls, path: Path, triggers: Sequence[Question]) -> "Sheet":
        """From any table that `read_table` takes."""
        places: dict[int, str] = {}
        answers = {}
        for row in read_table(path, ["id", "answer"]):
            index = _index(path, row, triggers)
            answer = row.cells["answer"]
            if places.setdefault(index, row.place) != row.place:
                raise InputError(
                    f"{path}, {row.place}, repeats id {trigger_id(index)} of {places[index]}: keep the first answer."
                )
            if FORMULA_ERRORS.fullmatch(answer.strip()):
                raise InputError(
                    f"{path}, {row.place}: the answer became a formula. Format the cell as text, and paste it again."
                )
            if answer.strip():
                answers[index] = answer
        if not answers:
            raise InputError(f"{path} holds no answer yet: fill in its answer column.")
        return cls(answers)

    def answer(self, queries: Iterable[Query]) -> Replies:
        for query in queries:
            yield Reply(query.index, self.answers.get(query.index))


def _index(path: Path, row: Row, triggers: Sequence[Question]) -> int:
    given = row.cells["id"].strip()
    number = re.fullmatch(r"'?([0-9]{1,9})([.,]0{1,2})?", given)  # as a spreadsheet may have rewritten it
    if not number or (index := int(number[1])) >= len(triggers):
        known = f"{trigger_id(0)} to {trigger_id(len(triggers) - 1)}"
        raise InputError(f"{path}, {row.place}, has the unknown id {given[:40]!r}: this set has {known}.")
    name = re.search(r"IMG_\d+_[0-9a-f]{6}\.png", row.cells.get("image", ""))
    if name and name[0] != image_name(triggers[index]):
        raise InputError(f"{path}, {row.place}: {name[0]} is not the image of id {given}. Is it another set's sheet?")
    return index
