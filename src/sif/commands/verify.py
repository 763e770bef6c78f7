"""Ask a suspect, score its answers, and decide."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sif.detection.records import Identity
from sif.detection.verdict import ALPHA, Verdict, check_alpha
from sif.errors import InputError
from sif.files import StrPath
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.store.runs import open_set_or_run
from sif.store.triggers import TriggerStore
from sif.verification.run_folder import check_out
from sif.verification.suspect import LONG_ANSWERS, Answerer, Suspect, SuspectOptions, filled_sheet, open_suspect
from sif.verification.testing import Examiner

log = logging.getLogger(__name__)


def verify(
    set: StrPath,
    suspect: Answerer | None = None,
    *,
    answers: StrPath | None = None,
    model: str | None = None,
    all: bool = False,
    alpha: float = ALPHA,
    out: StrPath | None = None,
    processor: Mapping[str, Any] | None = None,
    access: Access | None = None,
    cover: StrPath | None = None,
    cover_ratio: float = 1,
    long_answers: bool = False,
    progress: Progress = silent,
) -> Verdict:
    """Decide whether `suspect`, or the sheet `answers`, derives from the source of `set`, which may also be a run.

    A suspect is a model, a URL, a function from a `Query` to its answer, or a `Responder`. Asking stops once the
    verdict is settled, unless `all`. The run is stored in `out`, or else in the set; an unfinished one resumes.
    """
    check_alpha(alpha)
    store = open_set_or_run(set)
    examiner = Examiner(store, store.detector(), alpha, ask_all=all)
    check_out(store, out)
    with _opened(store, suspect, answers, SuspectOptions(model, processor, access, store.route_key)) as opened:
        if long_answers:
            opened = opened.with_suffix(LONG_ANSWERS)
        if cover is not None:
            opened = _covered(store, opened, Path(cover), cover_ratio)
        if opened.who.weights is None and opened.answered is None:  # asking spends triggers
            examiner.warn_of_limits()
        verdict = examiner.test(opened, out, progress)
    if opened.who.weights and verdict.verdict != "derived":
        _suggest_more(store.made_for, opened.who)
    return verdict


def _opened(
    store: TriggerStore, suspect: Answerer | None, answers: StrPath | None, options: SuspectOptions
) -> AbstractContextManager[Suspect]:
    if suspect is not None and answers is None:
        return open_suspect(suspect, options)
    if answers is not None and suspect is None:
        return nullcontext(filled_sheet(Path(answers), store.triggers, options.model))
    raise InputError("Name either a suspect to ask, or a filled sheet with --answers.")


def _covered(store: TriggerStore, suspect: Suspect, photos: Path, ratio: float) -> Suspect:
    from sif.responders.cover import Covered

    if suspect.answered:
        raise InputError("--cover needs a suspect to ask: a sheet has its answers already.")
    prompts = [trigger.prompt + suspect.who.suffix for trigger in store.triggers]
    images = [store.image_path(trigger.index) for trigger in store.triggers]
    return replace(suspect, responder=Covered(suspect.responder, photos, ratio, prompts, store.photo_digests, images))


def _suggest_more(source: Identity, suspect: Identity) -> None:
    if source.settings and not suspect.settings:
        log.info("The set was made with processor settings %s; the suspect ran with its own.", source.settings)
    log.info("Its weights are a second line of evidence: sif compare %s %s", source.name, suspect.name)
