"""The studies of whether a thief can spot a trigger: Tables 1 and 3, the attack's overhead, and the judge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

from sif.conditions.parsing import Condition
from sif.errors import InputError
from sif.local.checkpoint import count_parameters, read_config
from sif.responders.api.access import Access
from sif.responders.base import Query
from sif.sda.gates import PAPER_THRESHOLDS, USUAL_GATES, Readings, calibrated, check_enough, fired, read
from sif.sda.traffic import Traffic
from sif.studies.cache import StudyCache
from sif.studies.data import as_files
from sif.studies.judge import Judge
from sif.studies.measurement import Measurement, rate, scored, taken_from
from sif.studies.robustness import as_rows, study_sets

BENIGN = "benign"
SOURCE = Condition("source")
REPLACED = "Share of answers replaced"
JUDGED = "The judge"


def _traffic(cache: StudyCache) -> Traffic:
    plan = cache.plan
    path = as_files(cache.needs("traffic", "benign queries"), cache.folder / "data", ("question",))
    return Traffic.read(path, plan.calibration_queries + plan.held_out_queries)


def perplexity(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    rows: list[tuple[str, list[str], dict[str, Any]]] = []
    if cache.plan.traffic:
        rows.append((BENIGN, [question for _, question in _traffic(cache).items], {}))
    for method in methods:
        for study_set in (cache.study_set(method, repeat) for repeat in range(cache.plan.repeats)):
            rows.append(
                (method, [trigger.prompt for trigger in study_set.fingerprints.triggers], taken_from(study_set))
            )
    for row, prompts, origin in rows:
        values = cache.stage.metrics(cache.plan.reference).perplexities(prompts)
        for column, value in {"Mean": mean(values), "Least": min(values), "Most": max(values)}.items():
            yield Measurement(table="Perplexity of the questions", row=row, column=column, value=value, **origin)


@dataclass(frozen=True)
class Benign:
    """What the source and the reference make of benign traffic."""

    held_out: Traffic
    answers: list[str]  # the source's, to the held-out queries
    readings: list[Readings]  # likewise
    thresholds: dict[str, float]  # calibrated on the others
    slowdown: float  # the reference's seconds, over the source's


def _reference(cache: StudyCache) -> Condition:
    return Condition(f"model:{cache.plan.reference}", model=cache.plan.reference)


def _readings(
    cache: StudyCache, prompts: Sequence[str], answers: Sequence[str], others: Sequence[str]
) -> list[Readings]:
    return read(cache.stage.metrics(cache.plan.reference), USUAL_GATES, prompts, answers, others)


def benign_traffic(cache: StudyCache) -> Benign:
    plan, traffic, gates = cache.plan, _traffic(cache), dict.fromkeys(USUAL_GATES)
    if len(traffic) <= plan.calibration_queries:
        raise InputError(
            f"The traffic has {len(traffic)} queries, and none is left to hold out: lower calibration_queries."
        )
    check_enough(gates, plan.calibration_queries)
    about = [[str(image), question] for image, question in traffic.items]
    (answers, seconds), (others, more) = (
        cache.ask(about, traffic, each, plan.model) for each in (SOURCE, _reference(cache))
    )
    readings, split = (
        _readings(cache, [question for _, question in traffic.items], answers, others),
        plan.calibration_queries,
    )
    thresholds = calibrated(gates, readings[:split])
    return Benign(Traffic(traffic.items[split:]), answers[split:], readings[split:], thresholds, more / seconds)


def sda(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    plan = cache.plan
    judge = Judge(plan.judge, plan.judge_model, Access(plan.judge_key_env)) if plan.judge else None
    benign = benign_traffic(cache)
    attacks = {"The paper's thresholds": PAPER_THRESHOLDS, "Calibrated": benign.thresholds}
    for row, study_set in study_sets(cache, as_rows(methods)):
        answers, others = (cache.answers(study_set, each) for each in (SOURCE, _reference(cache)))
        readings = _readings(cache, [trigger.prompt for trigger in study_set.fingerprints.triggers], answers, others)
        yield from scored(study_set, row, "No attack", [answers], "source")
        for column, thresholds in attacks.items():
            caught = [bool(fired(thresholds, each)) for each in readings]
            served = [other if swap else answer for answer, other, swap in zip(answers, others, caught, strict=True)]
            yield from scored(study_set, row, column, [served], f"sda:{plan.reference}")
            yield rate(REPLACED, row, column, caught, **taken_from(study_set))
        if judge:
            yield from _judged(cache, judge, row, study_set.queries(), answers, taken_from(study_set))
    for column, thresholds in attacks.items():
        yield rate(REPLACED, BENIGN, column, [bool(fired(thresholds, each)) for each in benign.readings])
    if judge:
        yield from _judged(cache, judge, BENIGN, benign.held_out, benign.answers, {})
    for gate, level in benign.thresholds.items():
        yield Measurement(table="Thresholds", row="calibrated", column=gate, value=level)
    size, own_size = (count_parameters(read_config(name)) for name in (plan.reference, plan.model))
    for column, value in {"Parameters": size / own_size, "Time": benign.slowdown}.items():
        yield Measurement(table="Overhead, as a share of the source", row="reference", column=column, value=value)


def _judged(
    cache: StudyCache, judge: Judge, row: str, queries: Iterable[Query], answers: list[str], origin: dict[str, Any]
) -> Iterator[Measurement]:
    """The share flagged is of the readable rulings. A rerun asks again about the errors alone."""
    asked, terms = list(queries), [judge.endpoint.who.label, row, origin, answers]
    stored = partial(cache.kept, "rulings", terms)
    rulings = stored(lambda: ["error"] * len(asked))
    if failed := [at for at, ruling in enumerate(rulings) if ruling == "error"]:
        for at, ruling in zip(
            failed, judge.rule([asked[at] for at in failed], [answers[at] for at in failed]), strict=True
        ):
            rulings[at] = ruling
        stored(lambda: rulings, afresh=True)
    yield rate(
        JUDGED, row, "Flagged", [each == "flagged" for each in rulings if each in ("flagged", "normal")], **origin
    )
    for column, kind in {"Unreadable": "unreadable", "Errors": "error"}.items():
        yield rate(JUDGED, row, column, [each == kind for each in rulings], **origin)
