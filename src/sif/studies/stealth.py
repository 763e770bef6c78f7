"""The studies of whether a thief can spot a trigger: Tables 1 and 3, the attack's overhead, and the judge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

from sif.conditions.parsing import Scenario
from sif.errors import InputError
from sif.local.checkpoint import count_parameters, read_config
from sif.responders.api.access import Access
from sif.responders.base import Query
from sif.sda.gates import PAPER_THRESHOLDS, USUAL_GATES, Readings, calibrated, check_enough, fired, read
from sif.sda.traffic import Traffic
from sif.studies.cache import Workshop
from sif.studies.data import as_files
from sif.studies.judge import Judge
from sif.studies.measurement import Measurement, rate, scored, taken_from
from sif.studies.robustness import as_rows, specimens

BENIGN = "benign"
SOURCE = Scenario("source")
REPLACED = "Share of answers replaced"
JUDGED = "The judge"


def _traffic(shop: Workshop) -> Traffic:
    plan = shop.plan
    path = as_files(shop.needs("traffic", "benign queries"), shop.folder / "data", ("question",))
    return Traffic.read(path, plan.calibration_queries + plan.held_out_queries)


def perplexity(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    rows: list[tuple[str, list[str], dict[str, Any]]] = []
    if shop.plan.traffic:
        rows.append((BENIGN, [question for _, question in _traffic(shop).items], {}))
    for method in methods:
        for specimen in (shop.specimen(method, repeat) for repeat in range(shop.plan.repeats)):
            rows.append((method, [trigger.prompt for trigger in specimen.fingerprints.triggers], taken_from(specimen)))
    for row, prompts, origin in rows:
        values = shop.stage.gauges(shop.plan.reference).perplexities(prompts)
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


def _reference(shop: Workshop) -> Scenario:
    return Scenario(f"model:{shop.plan.reference}", model=shop.plan.reference)


def _readings(shop: Workshop, prompts: Sequence[str], answers: Sequence[str], others: Sequence[str]) -> list[Readings]:
    return read(shop.stage.gauges(shop.plan.reference), USUAL_GATES, prompts, answers, others)


def benign_traffic(shop: Workshop) -> Benign:
    plan, traffic, gates = shop.plan, _traffic(shop), dict.fromkeys(USUAL_GATES)
    if len(traffic) <= plan.calibration_queries:
        raise InputError(
            f"The traffic has {len(traffic)} queries, and none is left to hold out: lower calibration_queries."
        )
    check_enough(gates, plan.calibration_queries)
    about = [[str(image), question] for image, question in traffic.items]
    (answers, seconds), (others, more) = (
        shop.ask(about, traffic, each, plan.model) for each in (SOURCE, _reference(shop))
    )
    readings, split = (
        _readings(shop, [question for _, question in traffic.items], answers, others),
        plan.calibration_queries,
    )
    thresholds = calibrated(gates, readings[:split])
    return Benign(Traffic(traffic.items[split:]), answers[split:], readings[split:], thresholds, more / seconds)


def sda(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    plan = shop.plan
    judge = Judge(plan.judge, plan.judge_model, Access(plan.judge_key_env)) if plan.judge else None
    benign = benign_traffic(shop)
    attacks = {"The paper's thresholds": PAPER_THRESHOLDS, "Calibrated": benign.thresholds}
    for row, specimen in specimens(shop, as_rows(methods)):
        answers, others = (shop.answers(specimen, each) for each in (SOURCE, _reference(shop)))
        readings = _readings(shop, [trigger.prompt for trigger in specimen.fingerprints.triggers], answers, others)
        yield from scored(specimen, row, "No attack", [answers], "source")
        for column, thresholds in attacks.items():
            caught = [bool(fired(thresholds, each)) for each in readings]
            served = [other if swap else answer for answer, other, swap in zip(answers, others, caught, strict=True)]
            yield from scored(specimen, row, column, [served], f"sda:{plan.reference}")
            yield rate(REPLACED, row, column, caught, **taken_from(specimen))
        if judge:
            yield from _judged(shop, judge, row, specimen.queries(), answers, taken_from(specimen))
    for column, thresholds in attacks.items():
        yield rate(REPLACED, BENIGN, column, [bool(fired(thresholds, each)) for each in benign.readings])
    if judge:
        yield from _judged(shop, judge, BENIGN, benign.held_out, benign.answers, {})
    for gate, level in benign.thresholds.items():
        yield Measurement(table="Thresholds", row="calibrated", column=gate, value=level)
    size, own_size = (count_parameters(read_config(name)) for name in (plan.reference, plan.model))
    for column, value in {"Parameters": size / own_size, "Time": benign.slowdown}.items():
        yield Measurement(table="Overhead, as a share of the source", row="reference", column=column, value=value)


def _judged(
    shop: Workshop, judge: Judge, row: str, queries: Iterable[Query], answers: list[str], origin: dict[str, Any]
) -> Iterator[Measurement]:
    """The share flagged is of the readable rulings. A rerun asks again about the errors alone."""
    asked, terms = list(queries), [judge.endpoint.who.label, row, origin, answers]
    stored = partial(shop.kept, "rulings", terms)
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
