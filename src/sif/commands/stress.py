"""How a set holds up when the model, the image or the answer is changed."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sif.conditions.builder import ConditionBuilder, open_suspect
from sif.conditions.paraphrase import PARAPHRASE_PROMPT
from sif.conditions.parsing import parse_conditions
from sif.detection.detector import Detector
from sif.detection.rates import wilson_interval
from sif.detection.verdict import ALPHA, Outcome
from sif.errors import InputError, require_extra
from sif.files import StrPath, write_whole
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.responders.base import Responder
from sif.sda.attack import MEANING, Attack
from sif.sda.gates import Gates
from sif.store.sets import FingerprintSet
from sif.verification.asking import query_for

log = logging.getLogger(__name__)

SAMPLE_TEMPERATURE = 0.7
MAX_SAMPLES = 32


class Survival(BaseModel):
    condition: str
    hits: int
    answers: int
    hit_rate: float
    interval: tuple[float, float]  # Wilson's, at 95%
    fmr: float | None
    verdict: Outcome  # from the first answer to each trigger
    queries: int  # that the verdict took
    texts: list[list[str]]  # for each trigger, the first answer and then the sampled ones


class Stress(BaseModel):
    pi0: float
    conditions: list[Survival]
    figure: str | None


def stress(
    set: StrPath,
    under: Sequence[str] = (),
    *,
    samples: int = 0,
    source: StrPath | None = None,
    figure: StrPath | None = None,
    paraphrase_model: str | None = None,
    paraphrase_prompt: str | None = None,
    access: Access | None = None,
    gates: Gates | None = None,
    traffic: StrPath | None = None,
    meaning: StrPath | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Stress:
    """Ask the set's source every trigger under each condition, by default a list of the usual ones.

    `samples` more answers to each trigger, at temperature 0.7, are pooled into the hit rate.
    """
    require_extra("local", "sif stress")
    fingerprints, scenarios = FingerprintSet.open(set), parse_conditions([under] if isinstance(under, str) else under)
    paraphrase_prompt = paraphrase_prompt or PARAPHRASE_PROMPT
    if not 0 <= samples <= MAX_SAMPLES or "{text}" not in paraphrase_prompt:
        raise InputError(f"--samples must be from 0 to {MAX_SAMPLES}, and --paraphrase-prompt must hold {{text}}.")
    if figure is not None and Path(figure).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--figure is {figure}: give a name that ends in .png, .svg or .pdf.")
    from sif.local.checkpoint import read_config, seeded
    from sif.reporting.stress_figure import stress_figure

    guarded = any(scenario.reference for scenario in scenarios)
    if not guarded and (gates or traffic):
        raise InputError("--gate and --traffic are for the attack: add --under sda.")
    attack = Attack(gates, traffic) if guarded else None
    for name in {name for scenario in scenarios for name in (scenario.model, scenario.reference) if name}:
        read_config(name)
    source = _source(fingerprints, source, any(scenario.model is None for scenario in scenarios))
    detector, overrides = fingerprints.detector(), fingerprints.manifest.making.source.settings
    stage = ConditionBuilder(
        source,
        overrides,
        paraphrase_model,
        paraphrase_prompt,
        access or Access(),
        attack,
        os.fspath(meaning or MEANING),
        progress,
    )
    for name in {scenario.paraphraser for scenario in scenarios if scenario.paraphraser}:
        stage.writer(name)

    results: dict[str, Survival] = {}
    for suspect in dict.fromkeys(scenario.suspect for scenario in scenarios):
        alike = [scenario for scenario in scenarios if scenario.suspect == suspect]
        with tempfile.TemporaryDirectory() as scratch:
            model = open_suspect(alike[0], source, overrides, seed, Path(scratch))
            for scenario in alike:
                progress("Stressing", len(results), len(scenarios))
                with seeded(seed, scenario.name):
                    result = measure(fingerprints, detector, stage.wrapped(model, scenario), scenario.name, samples)
                results[scenario.name] = result
                log.info("%s: %d hits in %d answers, %s.", scenario.name, result.hits, result.answers, result.verdict)
            del model  # the next one needs the memory
    ordered = [results[scenario.name] for scenario in scenarios]
    if figure is not None:
        rows = [(each.condition, each.hit_rate, each.interval, str(each.verdict)) for each in ordered]
        write_whole(Path(figure), stress_figure(rows, detector.pi0, Path(figure).suffix.lower()[1:]))
    return Stress(pi0=detector.pi0, conditions=ordered, figure=None if figure is None else os.fspath(figure))


def measure(
    fingerprints: FingerprintSet, detector: Detector, responder: Responder, name: str, samples: int
) -> Survival:
    indices = range(len(fingerprints.triggers))
    texts: list[list[str]] = [[] for _ in indices]
    sampled: dict[str, Any] = {"temperature": SAMPLE_TEMPERATURE, "samples": samples}
    for decoding in [{}, sampled] if samples else [{}]:
        for reply in responder.answer(replace(query_for(fingerprints, index), **decoding) for index in indices):
            texts[reply.index].append(reply.text or "")
    rounds = [detector.score(answers) for answers in zip(*texts, strict=True)]
    hits, answers = sum(score.hit for scores in rounds for score in scores), len(rounds) * len(indices)
    queries = len(list(detector.until_settled(rounds[0], ALPHA)))
    verdict = detector.decide(rounds[0], ALPHA)
    return Survival(
        condition=name,
        hits=hits,
        answers=answers,
        hit_rate=hits / answers,
        interval=wilson_interval(hits, answers),
        fmr=verdict.fmr,
        verdict=verdict.verdict,
        queries=queries,
        texts=texts,
    )


def _source(fingerprints: FingerprintSet, given: StrPath | None, is_asked: bool) -> str:
    """Where the set's source is. If it will be asked, it must have the weights that the set was made for."""
    from sif.local.checkpoint import fetch, identify

    marked, made_for = fingerprints.marked_model, fingerprints.manifest.making.source
    name = os.fspath(given or fingerprints.source)
    if is_asked and name != str(marked):
        fetch(name)
        if identify(name)[1] != (identify(str(marked))[1] if marked.exists() else made_for.weights):
            raise InputError(f"{name} does not have the weights that the set was made for: name those with --source.")
    return name
