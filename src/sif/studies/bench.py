"""Run one of the paper's studies, store its measurements, and render them."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sif.digests import short_digest
from sif.errors import InputError, require_extra
from sif.files import StrPath, locked, write_whole
from sif.progress import Progress, silent
from sif.recipes import recipe_named
from sif.studies.plan import Plan, plan_of, read_plan

log = logging.getLogger(__name__)


class Benched(BaseModel):
    page: str
    figure: str
    records: list[str]  # a JSON file for each measurement
    markdown: str


def bench(
    study: str,
    out: StrPath,
    *,
    plan: StrPath | None = None,
    quick: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **fields: Any,
) -> Benched:
    """`fields` are those of a plan, and override the file's; `settings` is one of them. Run again, it resumes."""
    require_extra("bench", "sif bench")
    from sif.studies.cache import StudyCache
    from sif.studies.catalogue import STUDIES
    from sif.studies.measurement import Measurement
    from sif.studies.published import published
    from sif.studies.quick import quick_plan
    from sif.studies.render import figure, markdown

    if study not in STUDIES:
        raise InputError(f"There is no study {study!r}: choose from {', '.join(STUDIES)}.")
    if quick and (plan or fields.get("model")):
        raise InputError("--quick brings its own tiny models: leave out --plan and --model.")
    folder, (title, run, usual) = Path(out), STUDIES[study]
    given = {name: _plain(value) for name, value in fields.items() if value not in (None, [], {})}
    with locked(folder, f"Another `sif bench` is working in {folder}: wait for it to end."):
        stated = quick_plan(folder / "quick") if quick else read_plan(Path(plan)) if plan else {}
        chosen = plan_of(stated | given)
        for method, own in (settings or {}).items():
            chosen.settings[method] = chosen.settings.get(method, {}) | own
        for name in chosen.settings:
            recipe_named(name)
        methods, cache = (
            [recipe_named(name).name for name in chosen.methods or usual],
            StudyCache(chosen, folder, progress),
        )
        sizes = {method: cache.terms(method, {}) for method in methods}
        paths, store = [], folder / "records" / study / short_digest(chosen.model_dump(mode="json"))
        write_whole(store / "plan.json", chosen.model_dump_json(indent=1, exclude={"judge", "judge_key_env"}).encode())
        for number, measured in enumerate(run(cache, methods)):
            paths.append(store / f"{number:04d}.json")
            measured.model_copy(update={"published": published(chosen.published, study, measured)}).save(paths[-1])
        records = [Measurement.load(path) for path in paths]
        page = markdown(title, _preface(chosen, sizes, quick), records, f"{study}.png")
        write_whole(folder / f"{study}.png", figure(title, records))
        write_whole(folder / f"{study}.md", page.encode())
    return Benched(
        page=str(folder / f"{study}.md"),
        figure=str(folder / f"{study}.png"),
        records=list(map(str, paths)),
        markdown=page,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _preface(plan: Plan, sizes: Mapping[str, tuple[int, Mapping[str, Any]]], quick: bool) -> str:
    model = "Tiny random models, so the figures mean nothing" if quick else f"Model: {plan.model}"
    listed = "; ".join(f"{method}, {count} of {settings['steps']}" for method, (count, settings) in sizes.items())
    spread = f", and ± is the standard deviation over {plan.repeats} runs" if plan.repeats > 1 else ""
    return (
        f"{model}. Triggers and steps: {listed}. A rate has its counts and its 95% Wilson interval{spread}. "
        f"A figure in *[brackets]* is the paper's, on {plan.published}."
    )
