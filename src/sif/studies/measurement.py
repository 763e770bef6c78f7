"""One measured figure: its place in a study's tables, and what it was taken from."""

from collections.abc import Sequence
from typing import Any

from sif.detection.verdict import ALPHA, Outcome
from sif.records import Record
from sif.studies.cache import StudySet

FMR = "FMR"
HITS = "Hit rate under sif's rule"


class Measurement(Record):
    table: str
    row: str
    column: str
    repeat: int = 0
    value: float | None  # None where it does not apply
    counts: tuple[int, int] | None = None  # of a rate: successes, and trials
    verdict: Outcome | None = None
    published: float | None = None  # the paper's figure, on its own model
    set: str | None = None
    condition: str | None = None


def rate(table: str, row: str, column: str, outcomes: Sequence[bool], **rest: Any) -> Measurement:
    value, counts = (sum(outcomes) / len(outcomes), (sum(outcomes), len(outcomes))) if outcomes else (None, None)
    return Measurement(table=table, row=row, column=column, value=value, counts=counts, **rest)


def taken_from(study_set: StudySet) -> dict[str, Any]:
    return {"repeat": study_set.repeat, "set": study_set.fingerprints.folder.name}


def scored(
    study_set: StudySet, row: str, column: str, rounds: Sequence[Sequence[str]], condition: str
) -> list[Measurement]:
    """The FMR of one or more rounds of answers to a set and, for a watermark, its hit rate too."""
    detector, origin = study_set.detector, taken_from(study_set) | {"condition": condition}
    scores = [detector.score(answers) for answers in rounds]
    found = [rate(FMR, row, column, [match for each in scores for match in detector.matches(each)], **origin)]
    first = detector.decide(scores[0], ALPHA)
    if first.p_bound is not None:
        verdict = first.verdict if len(scores) == 1 else None
        found.append(
            rate(HITS, row, column, [score.hit for each in scores for score in each], verdict=verdict, **origin)
        )
    return found
