"""Run one of the paper's studies, store its measurements, and render them."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from sif.digests import short_digest
from sif.errors import InputError, require_extra
from sif.files import StrPath, locked, write_whole
from sif.progress import Progress, silent
from sif.studies.plan import Plan, plan_of, read_plan

if TYPE_CHECKING:
    from sif.studies.cache import Terms

log = logging.getLogger(__name__)


class Benched(BaseModel):
    """The files that a study wrote, and the text of its page."""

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
    progress: Progress = silent,
    **fields: Any,
) -> Benched:
    """Run a study in the folder `out`. `fields` are those of a plan, and override the file's. Run again, it resumes."""
    require_extra("bench", "sif bench")
    from sif.studies.catalogue import STUDIES
    from sif.studies.quick import quick_plan

    if study not in STUDIES:
        raise InputError(f"There is no study {study!r}: choose from {', '.join(STUDIES)}.")
    if quick and (plan or fields.get("model")):
        raise InputError("--quick brings its own tiny models: leave out --plan and --model.")
    folder = Path(out)
    stated = read_plan(Path(plan)) if plan else {}
    given = {name: _plain(value) for name, value in fields.items() if value not in (None, [], {})}
    with locked(folder, f"Another `sif bench` is working in {folder}: wait for it to end."):
        if quick:
            stated = quick_plan(folder / "quick")
        chosen = plan_of(stated, given)
        methods = chosen.methods or STUDIES[study].methods
        for name in given.get("settings", {}):
            if name.lower() not in methods:
                log.warning("This study does not run %s, so its settings have no effect: see --method.", name)
        return _run(study, chosen, methods, folder, quick, progress)


def _run(name: str, plan: Plan, methods: Sequence[str], folder: Path, quick: bool, progress: Progress) -> Benched:
    from sif.studies.cache import StudyCache
    from sif.studies.catalogue import STUDIES
    from sif.studies.published import published
    from sif.studies.render import figure, markdown

    study = STUDIES[name]
    cache = StudyCache(plan, folder, progress)
    terms = {method: cache.terms(method, {}) for method in methods}
    store = folder / "records" / name / short_digest(plan.model_dump(mode="json"))
    write_whole(store / "plan.json", plan.model_dump_json(indent=1, exclude={"judge", "judge_key_env"}).encode())
    records = []
    paths = []
    for number, measured in enumerate(study.run(cache, methods)):
        record = measured.model_copy(update={"published": published(plan.published, name, measured)})
        path = store / f"{number:04d}.json"
        record.save(path, durable=False)  # a rerun writes it again
        records.append(record)
        paths.append(str(path))

    page_path = folder / f"{name}.md"
    figure_path = folder / f"{name}.png"
    page = markdown(study.title, _preface(plan, terms, quick), records, figure_path.name)
    write_whole(figure_path, figure(study.title, records))
    write_whole(page_path, page.encode())
    return Benched(page=str(page_path), figure=str(figure_path), records=paths, markdown=page)


def _plain(value: Any) -> Any:
    """Paths as text, and any sequence as a list."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _preface(plan: Plan, terms: Mapping[str, "Terms"], quick: bool) -> str:
    model = "Tiny random models, so the figures mean nothing" if quick else f"Model: {plan.model}"
    sizes = "; ".join(f"{method}, {each.triggers} of {each.settings['steps']}" for method, each in terms.items())
    spread = f", and ± is the standard deviation over {plan.repeats} runs" if plan.repeats > 1 else ""
    return (
        f"{model}. Triggers and steps: {sizes}. A rate has its counts and its 95% Wilson interval{spread}. "
        f"A figure in *[brackets]* is the paper's, on {plan.published}."
    )
