"""The studies of whether a thief can spot a trigger: Tables 1 and 3, the attack's overhead, and the judge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from sif.conditions.parsing import Condition
from sif.digests import sha256
from sif.errors import InputError
from sif.inputs.photos import file_digest
from sif.local.checkpoint import count_parameters, read_config
from sif.responders.api.access import Access
from sif.responders.base import Query
from sif.sda.gates import PAPER_THRESHOLDS, USUAL_GATES, Readings, calibrated, check_enough, fired, read
from sif.sda.traffic import Traffic
from sif.studies import json_cache
from sif.studies.cache import StudyCache, StudySet
from sif.studies.judge import Judge
from sif.studies.measurement import Measurement, rate, scored, taken_from
from sif.studies.robustness import as_rows, study_sets

BENIGN = "benign"
SOURCE = Condition("source")
REPLACED = "Share of answers replaced"
JUDGED = "The judge"

Attacks = Mapping[str, Mapping[str, float]]  # by column: each gate's threshold


@dataclass(frozen=True)
class Benign:
    """What the source and the reference make of benign traffic."""

    held_out: Traffic
    answers: list[str]  # the source's, to the held-out queries
    readings: list[Readings]  # likewise
    thresholds: dict[str, float]  # calibrated on the others
    slowdown: float  # the reference's seconds, over the source's


def perplexity(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 1: how natural each method's questions are, beside benign ones."""
    plan = cache.plan
    rows: list[tuple[str, list[str], dict[str, Any]]] = []  # a label, its questions, and their origin
    if plan.traffic:
        rows.append((BENIGN, _questions(_traffic(cache)), {}))
    for method in methods:
        for repeat in range(plan.repeats):
            study_set = cache.study_set(method, repeat)
            rows.append((method, study_set.prompts, taken_from(study_set)))
    for row, questions, origin in rows:
        values = cache.builder.metrics(plan.reference).perplexities(questions)
        for column, value in {"Mean": mean(values), "Least": min(values), "Most": max(values)}.items():
            yield Measurement(table="Perplexity of the questions", row=row, column=column, value=value, **origin)


def sda(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 3: what each method keeps under the attack, and what the attack costs the thief."""
    plan = cache.plan
    judge = Judge(plan.judge, plan.judge_model, Access(plan.judge_key_env)) if plan.judge else None
    benign = benign_traffic(cache)
    attacks = {"The paper's thresholds": PAPER_THRESHOLDS, "Calibrated": benign.thresholds}
    for row, study_set in study_sets(cache, as_rows(methods)):
        yield from _attacked(cache, row, study_set, attacks)
        if judge:
            answers = cache.answers(study_set, SOURCE)
            yield from _judged(cache, judge, row, study_set.queries(), answers, taken_from(study_set))
    for column, thresholds in attacks.items():
        yield rate(REPLACED, BENIGN, column, _caught(thresholds, benign.readings))
    if judge:
        yield from _judged(cache, judge, BENIGN, benign.held_out, benign.answers, {})
    for gate, threshold in benign.thresholds.items():
        yield Measurement(table="Thresholds", row="calibrated", column=gate, value=threshold)
    size = count_parameters(read_config(plan.reference)) / count_parameters(read_config(plan.model))
    for column, value in {"Parameters": size, "Time": benign.slowdown}.items():
        yield Measurement(table="Overhead, as a share of the source", row="reference", column=column, value=value)


def benign_traffic(cache: StudyCache) -> Benign:
    """Ask the source and the reference the plan's traffic, and calibrate the gates on its first part."""
    plan = cache.plan
    traffic = _traffic(cache)
    gates = dict.fromkeys(USUAL_GATES)
    split = plan.calibration_queries
    if len(traffic) <= split:
        raise InputError(
            f"The traffic has {len(traffic)} queries, and none is left to hold out: lower calibration_queries."
        )
    check_enough(gates, split)
    about = [[file_digest(image) if image else None, question] for image, question in traffic.items]
    source = cache.ask(about, traffic, SOURCE, plan.model)
    reference = cache.ask(about, traffic, _reference(cache), plan.model)
    readings = _readings(cache, _questions(traffic), source.answers, reference.answers)
    return Benign(
        held_out=Traffic(traffic.items[split:]),
        answers=source.answers[split:],
        readings=readings[split:],
        thresholds=calibrated(gates, readings[:split]),
        slowdown=reference.seconds / source.seconds,
    )


def _traffic(cache: StudyCache) -> Traffic:
    plan = cache.plan
    if not plan.traffic:
        raise InputError("This study needs benign queries: give --traffic, or `traffic` in the plan.")
    return Traffic.read(cache.files_of(plan.traffic, ("question",)), plan.calibration_queries + plan.held_out_queries)


def _questions(traffic: Traffic) -> list[str]:
    return [question for _, question in traffic.items]


def _reference(cache: StudyCache) -> Condition:
    return Condition(f"model:{cache.plan.reference}", model=cache.plan.reference)


def _readings(
    cache: StudyCache, prompts: Sequence[str], answers: Sequence[str], references: Sequence[str]
) -> list[Readings]:
    return read(cache.builder.metrics(cache.plan.reference), USUAL_GATES, prompts, answers, references)


def _caught(thresholds: Mapping[str, float], readings: Sequence[Readings]) -> list[bool]:
    return [bool(fired(thresholds, each)) for each in readings]


def _attacked(cache: StudyCache, row: str, study_set: StudySet, attacks: Attacks) -> Iterator[Measurement]:
    answers = cache.answers(study_set, SOURCE)
    references = cache.answers(study_set, _reference(cache))
    readings = _readings(cache, study_set.prompts, answers, references)
    yield from scored(study_set, row, "No attack", [answers], "source")
    for column, thresholds in attacks.items():
        caught = _caught(thresholds, readings)
        served = [references[index] if is_caught else answers[index] for index, is_caught in enumerate(caught)]
        yield from scored(study_set, row, column, [served], f"sda:{cache.plan.reference}")
        yield rate(REPLACED, row, column, caught, **taken_from(study_set))


def _judged(
    cache: StudyCache, judge: Judge, row: str, queries: Iterable[Query], answers: list[str], origin: dict[str, Any]
) -> Iterator[Measurement]:
    """The share flagged is of the readable rulings. A rerun asks again about the errors alone."""
    asked = list(queries)
    shown = [[sha256(query.image), query.prompt] for query in asked]
    path = cache.path_for("rulings", [judge.endpoint.who.label, shown, answers])
    rulings = json_cache.cached(path, lambda: ["error"] * len(asked))
    if failed := [index for index, ruling in enumerate(rulings) if ruling == "error"]:
        retried = judge.rule([asked[index] for index in failed], [answers[index] for index in failed])
        for index, ruling in zip(failed, retried, strict=True):
            rulings[index] = ruling
        json_cache.store(path, rulings)
    flagged = [ruling == "flagged" for ruling in rulings if ruling in ("flagged", "normal")]
    yield rate(JUDGED, row, "Flagged", flagged, **origin)
    for column, kind in {"Unreadable": "unreadable", "Errors": "error"}.items():
        yield rate(JUDGED, row, column, [ruling == kind for ruling in rulings], **origin)
