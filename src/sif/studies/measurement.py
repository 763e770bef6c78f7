"""One measured figure: its place in a study's tables, and what it was taken from."""

from collections.abc import Iterator, Sequence
from typing import Any

from sif.detection.verdict import ALPHA, Outcome
from sif.records import Record
from sif.studies.cache import StudySet

FMR = "FMR"
HITS = "Hit rate under sif's rule"


class Measurement(Record):
    """One repeat's figure for one cell of a table."""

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
    """The share of outcomes that are true. `rest` has other fields of the measurement."""
    if not outcomes:
        return Measurement(table=table, row=row, column=column, value=None, **rest)
    successes = sum(outcomes)
    trials = len(outcomes)
    return Measurement(
        table=table, row=row, column=column, value=successes / trials, counts=(successes, trials), **rest
    )


def taken_from(study_set: StudySet) -> dict[str, Any]:
    """The fields that tie a measurement to its set."""
    return {"repeat": study_set.repeat, "set": study_set.fingerprints.folder.name}


def scored(
    study_set: StudySet, row: str, column: str, rounds: Sequence[Sequence[str]], condition: str
) -> Iterator[Measurement]:
    """The FMR of one or more rounds of answers to a set and, for a watermark, its hit rate too."""
    detector = study_set.detector
    origin = taken_from(study_set) | {"condition": condition}
    scores = [detector.score(answers) for answers in rounds]
    matches = [match for each in scores for match in detector.matches(each)]
    yield rate(FMR, row, column, matches, **origin)
    first = detector.decide(scores[0], ALPHA)
    if first.p_bound is not None:
        hits = [score.hit for each in scores for score in each]
        verdict = first.verdict if len(rounds) == 1 else None
        yield rate(HITS, row, column, hits, verdict=verdict, **origin)
