"""Ask a suspect, score its answers, and decide."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from sif.detection.records import Identity
from sif.detection.verdict import ALPHA, Verdict, check_alpha, trigger_id
from sif.digests import canonical, sha256
from sif.errors import InputError, SifError
from sif.files import StrPath
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.responders.base import Responder
from sif.responders.sheet import Sheet
from sif.store import runs
from sif.store.seen import Seen
from sif.store.sets import FingerprintSet
from sif.verification.asking import open_responder, question
from sif.verification.run_folder import check_out, held_transcript

log = logging.getLogger(__name__)


def verify(
    set: StrPath,
    suspect: StrPath | None = None,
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
    progress: Progress = silent,
) -> Verdict:
    """Decide whether `suspect` (a model or a URL), or the sheet `answers`, derives from the set's source.

    Asking stops at `derived` unless `all`. The run is stored in `out`, or else in the set; an unfinished one resumes.
    """
    check_alpha(alpha)
    fingerprints = FingerprintSet.open(set)
    detector = fingerprints.detector()
    if out is not None:
        check_out(Path(out))
    who, responder = _responder(fingerprints, suspect, answers, model, processor, access)
    if cover is not None:
        responder = _covered(fingerprints, who, responder, Path(cover), cover_ratio)
    tally, scores = detector.tally(alpha), []
    if who.kind != "sheet" and detector.has_bound and not tally.controlled:
        log.warning(
            "No usable control has answered this set, so the verdict cannot be `derived`: run `sif calibrate` first."
        )

    seen = Seen(fingerprints.folder, who)
    with held_transcript(fingerprints, who, out, seen) as transcript:

        def on_asking(asked: int) -> None:
            if transcript.answers and who.kind != "sheet":  # a request that met a wrong setting was no test
                seen.shown(asked)

        texts = question(fingerprints, responder, transcript, on_asking)
        with closing(texts):
            for index, text in enumerate(texts):
                scores += detector.score([text], index)
                tally.add(scores[-1])
                progress("Asking", index + 1, len(fingerprints.triggers))
                if tally.derived and not all and who.kind != "sheet":
                    break
        if not transcript.answers:
            raise SifError("The suspect answered no trigger: run the same command again to retry.")
        del scores[max(transcript.answers) + 1 :]
        seen.shown(len(scores))
        if blank := [trigger_id(index) for index in range(len(scores)) if index not in transcript.answers]:
            log.warning(
                "%d triggers before the last answer are unanswered, and count as misses: %s.", len(blank), _some(blank)
            )
        if who.kind == "sheet" and (left := len(fingerprints.triggers) - len(scores)):
            log.warning("The last %d triggers have no answer, and count as not asked yet.", left)
        verdict = detector.decide(scores, alpha)
        runs.finish(transcript, fingerprints, detector, verdict)
    return verdict.model_copy(update={"run": str(transcript.folder)})


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:10]) + (", …" if ids[10:] else "")


def _responder(
    fingerprints: FingerprintSet,
    suspect: StrPath | None,
    answers: StrPath | None,
    model: str | None,
    processor: Mapping[str, Any] | None,
    access: Access | None,
) -> tuple[Identity, Responder]:
    if suspect is not None and answers is None:
        who, responder = open_responder(suspect, model, processor, access)
        if who.kind == "model" and not processor and (made_with := fingerprints.manifest.making.source.settings):
            log.info(
                "The set was made with processor settings %s; the suspect runs with those it ships with.", made_with
            )
        return who, responder
    if answers is None or suspect is not None:
        raise InputError("Name either a suspect to ask, or a filled sheet with --answers.")
    sheet = Sheet.read(Path(answers), fingerprints.triggers)
    digest = sha256(canonical(sheet.answers))  # an edited sheet never resumes the run of the old one
    return Identity(kind="sheet", name=Path(answers).name, model=model, settings={"answers": digest}), sheet


def _covered(
    fingerprints: FingerprintSet, who: Identity, responder: Responder, photos: Path, ratio: float
) -> Responder:
    from sif.responders.cover import Covered

    if who.kind == "sheet":
        raise InputError("--cover needs a suspect to ask: a sheet has its answers already.")
    own = {trigger.photo_digest for trigger in fingerprints.triggers}
    return Covered(responder, photos, ratio, fingerprints.manifest.making.prompts, own)
