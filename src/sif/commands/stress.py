"""How a set holds up when the model, the image or the answer is changed."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from pydantic import BaseModel

from sif.conditions.builder import ConditionBuilder
from sif.conditions.paraphrase import PARAPHRASE_PROMPT
from sif.conditions.parsing import Condition, parse_conditions
from sif.conditions.runner import Runner, needs_torch
from sif.conditions.survival import Survival
from sif.errors import InputError, require_extra
from sif.files import StrPath, write_whole
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.sda.attack import MEANING, Attack
from sif.sda.gates import Gates
from sif.store.sets import FingerprintSet
from sif.verification.suspect import is_url

MAX_SAMPLES = 32
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


class Stress(BaseModel):
    """What a set survives."""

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
    keep: StrPath | None = None,
    model: str | None = None,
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

    `samples` more answers to each trigger, at temperature 0.7, are pooled into the hit rate. Answers are kept in the
    set, so that a rerun resumes; with `keep` they are kept in that folder, and so are the changed models.
    """
    conditions = parse_conditions([under] if isinstance(under, str) else under)
    if figure is not None or any(map(needs_torch, conditions)):
        require_extra("local", "sif stress")
    fingerprints = FingerprintSet.open(set)
    access = access or Access()
    paraphrase_prompt = paraphrase_prompt or PARAPHRASE_PROMPT
    _check_options(samples, paraphrase_prompt, figure)
    _check_servers(conditions, model, access)
    builder = ConditionBuilder(
        source=_source(fingerprints, source, any(condition.model is None for condition in conditions)),
        overrides=fingerprints.manifest.making.source.settings,
        paraphrase_model=paraphrase_model,
        paraphrase_prompt=paraphrase_prompt,
        access=access,
        attack=_attack(conditions, gates, traffic),
        meaning=os.fspath(meaning or MEANING),
        progress=progress,
    )
    detector = fingerprints.detector()
    is_keeping = keep is not None or os.access(fingerprints.folder, os.W_OK)
    with nullcontext(keep or fingerprints.folder / "stress") if is_keeping else tempfile.TemporaryDirectory() as folder:
        models_folder = None if keep is None else Path(keep) / "models"
        runner = Runner(fingerprints, detector, builder, model, samples, seed, Path(folder) / "answers", models_folder)
        results = runner.run(conditions)
    if figure is not None:
        _draw(results, detector.pi0, Path(figure))
    return Stress(pi0=detector.pi0, conditions=results, figure=None if figure is None else os.fspath(figure))


def _check_options(samples: int, paraphrase_prompt: str, figure: StrPath | None) -> None:
    if not 0 <= samples <= MAX_SAMPLES:
        raise InputError(f"--samples is {samples}: give 0 to {MAX_SAMPLES}.")
    if "{text}" not in paraphrase_prompt:
        raise InputError("--paraphrase-prompt does not say where the sentence goes: put {text} in it.")
    if figure is not None and Path(figure).suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"--figure is {figure}: give a name that ends in .png, .svg or .pdf.")


def _check_servers(conditions: Sequence[Condition], model: str | None, access: Access) -> None:
    models = {condition.model for condition in conditions if condition.model}
    writers = {condition.paraphraser for condition in conditions if condition.paraphraser}
    if model and not any(map(is_url, models)):
        raise InputError("--model is a model's name at a server: add --under model:URL.")
    hosts = {name.split("/")[2] for name in models | writers if is_url(name)}
    if len(hosts) > 1 and (access.api_key_env or access.headers or access.body):
        raise InputError("The key and the request options would go to several hosts: stress one host at a time.")


def _attack(conditions: Sequence[Condition], gates: Gates | None, traffic: StrPath | None) -> Attack | None:
    if any(condition.reference for condition in conditions):
        return Attack(gates, traffic)
    if gates or traffic:
        raise InputError("--gate and --traffic are for the attack: add --under sda.")
    return None


def _source(fingerprints: FingerprintSet, given: StrPath | None, is_asked: bool) -> str:
    """Where the set's source is. If it will be asked, it must have the weights that the set was made for."""
    name = os.fspath(given or fingerprints.source)
    marked = fingerprints.marked_model
    if not is_asked or name == str(marked):
        return name
    from sif.local.checkpoint import identify

    _, weights = identify(name)
    expected = identify(str(marked))[1] if marked.exists() else fingerprints.manifest.making.source.weights
    if weights != expected:
        raise InputError(f"{name} does not have the weights that the set was made for: name those with --source.")
    return name


def _draw(results: Sequence[Survival], pi0: float, path: Path) -> None:
    from sif.reporting.stress_figure import Bar, stress_figure

    bars = [Bar(result.condition, result.hit_rate, result.interval, str(result.verdict)) for result in results]
    write_whole(path, stress_figure(bars, pi0, path.suffix.lower().removeprefix(".")))
