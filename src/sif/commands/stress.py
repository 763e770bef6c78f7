"""How a set holds up when the model, the image or the answer is changed."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sif.asking.access import Access
from sif.asking.conditions import PARAPHRASE_PROMPT, Altered, Paraphrased
from sif.asking.responder import Responder
from sif.commands.modify import modify
from sif.commands.questioning import is_url, query_for
from sif.commands.scenarios import Scenario, parse_scenarios
from sif.errors import InputError, require_extra
from sif.evidence.case import Case
from sif.evidence.fingerprints import FingerprintSet
from sif.evidence.rates import wilson_interval
from sif.evidence.verdict import ALPHA, Outcome, matching_rate
from sif.files import StrPath, write_whole
from sif.progress import Progress, silent

log = logging.getLogger(__name__)

SAMPLE_TEMPERATURE = 0.7
BATCH = 16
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
    seed: int = 0,
    progress: Progress = silent,
) -> Stress:
    """Ask the set's source every trigger under each condition, by default a list of the usual ones.

    `samples` more answers to each trigger, at temperature 0.7, are pooled into the hit rate.
    """
    require_extra("local", "sif stress")
    fingerprints, scenarios = FingerprintSet.open(set), parse_scenarios([under] if isinstance(under, str) else under)
    paraphrase_prompt = paraphrase_prompt or PARAPHRASE_PROMPT
    if not 0 <= samples <= MAX_SAMPLES or "{text}" not in paraphrase_prompt:
        raise InputError(f"--samples must be from 0 to {MAX_SAMPLES}, and --paraphrase-prompt must hold {{text}}.")
    if figure is not None and Path(figure).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--figure is {figure}: give a name that ends in .png, .svg or .pdf.")
    from sif.local.checkpoint import read_config, seeded
    from sif.showing.stress_figure import stress_figure

    case, source = fingerprints.case(), os.fspath(source or fingerprints.manifest.making.source.name)
    for name in {scenario.model or source for scenario in scenarios}:
        read_config(name)
    if any(scenario.model is None for scenario in scenarios):
        _check_source(source, fingerprints)
    names = {scenario.paraphraser for scenario in scenarios if scenario.paraphraser}
    writers = {name: _writer(name, paraphrase_model, access) for name in names}

    results: dict[str, Survival] = {}
    for suspect in dict.fromkeys(scenario.suspect for scenario in scenarios):
        alike = [scenario for scenario in scenarios if scenario.suspect == suspect]
        with _suspect(alike[0], source, fingerprints.manifest.making.source.settings, seed) as model:
            for scenario in alike:
                progress("Stressing", len(results), len(scenarios))
                responder = model
                for alter in reversed(scenario.alterations):
                    responder = Altered(responder, alter)
                if scenario.paraphraser:
                    responder = Paraphrased(responder, writers[scenario.paraphraser], paraphrase_prompt)
                with seeded(seed, scenario.name):
                    result = results[scenario.name] = measure(fingerprints, case, responder, scenario.name, samples)
                log.info(
                    "%s: %d hits in %d answers, %s.", result.condition, result.hits, result.answers, result.verdict
                )
            del model, responder  # the next one needs the memory
    ordered = [results[scenario.name] for scenario in scenarios]
    if figure is not None:
        rows = [(each.condition, each.hit_rate, each.interval, str(each.verdict)) for each in ordered]
        write_whole(Path(figure), stress_figure(rows, case.pi0, Path(figure).suffix.lower()[1:]))
    return Stress(pi0=case.pi0, conditions=ordered, figure=None if figure is None else os.fspath(figure))


def measure(fingerprints: FingerprintSet, case: Case, responder: Responder, name: str, samples: int) -> Survival:
    indices = range(len(fingerprints.triggers))
    texts: list[list[str]] = [[] for _ in indices]
    sampled: dict[str, Any] = {"temperature": SAMPLE_TEMPERATURE, "samples": samples}
    for decoding in [{}, sampled] if samples else [{}]:
        for reply in responder.answer(replace(query_for(fingerprints, index), **decoding) for index in indices):
            texts[reply.index].append(reply.text or "")
    rounds = [case.score(answers) for answers in zip(*texts, strict=True)]
    hits, answers = sum(score.hit for scores in rounds for score in scores), len(rounds) * len(indices)
    tally = case.tally(ALPHA)
    queries = next((asked for asked, score in enumerate(rounds[0], 1) if tally.extend([score]).derived), len(indices))
    return Survival(
        condition=name,
        hits=hits,
        answers=answers,
        hit_rate=hits / answers,
        interval=wilson_interval(hits, answers),
        fmr=matching_rate(rounds[0], case.counting_controls),
        verdict=case.decide(rounds[0], ALPHA).verdict,
        queries=queries,
        texts=texts,
    )


def _check_source(name: str, fingerprints: FingerprintSet) -> None:
    from sif.local.checkpoint import identify, load_checkpoint

    load_checkpoint(name)  # fetches the weights
    if identify(name)[1] != fingerprints.manifest.making.source.weights:
        raise InputError(f"{name} does not have the weights that the set was made for: name those with --source.")


def _writer(name: str, model: str | None, access: Access | None) -> Responder:
    from sif.asking.endpoint import Endpoint
    from sif.local.writer import Writer

    if is_url(name) and not model:
        raise InputError("A server needs the name of the model to paraphrase with: add --paraphrase-model NAME.")
    return Endpoint(name, model, access or Access()) if is_url(name) else Writer(name)


@contextmanager
def _suspect(scenario: Scenario, source: str, overrides: Mapping[str, Any], seed: int) -> Iterator[Responder]:
    """A changed model is saved and loaded again, as a thief's would be."""
    from sif.local.responder import LocalResponder
    from sif.local.vlm import VLM

    with tempfile.TemporaryDirectory() as scratch:
        name = scenario.model or source
        for number, change in enumerate(scenario.changes):
            name = str(modify(name, change, Path(scratch) / str(number), seed=seed))
        yield LocalResponder(VLM.load(name, None if scenario.shipped else overrides, known_only=True), BATCH)
