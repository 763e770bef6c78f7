"""A finished run: a transcript, with all that a third party needs to reach its verdict again."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, Field

from sif.detection.detector import Detector, detector_for
from sif.detection.records import Digest, Evidence, Identity, Opened, Rule, Seal, TargetRule, now
from sif.detection.verdict import RULE_VERSION, Outcome, Verdict, trigger_id
from sif.detection.watermark import Score, load_tokenizer
from sif.digests import sha256
from sif.errors import InputError
from sif.files import StrPath, damaged, read_bytes, write_whole
from sif.records import OMITTED_IF_UNSET, Record, read_json_bytes
from sif.store.keys import derived_key
from sif.store.sets import MANIFEST, FingerprintSet
from sif.store.transcript import HEADER, Transcript, sif_version
from sif.store.triggers import TOKENIZER, TriggerStore, read_image

EVIDENCE = "evidence.json"
CLOSING = "verdict.json"


class History(Record):
    """How often the owner has tested, by the set's own record. Each test has its own chance of a false `derived`."""

    tests: int  # of the set in all, this one included
    repeats: int  # earlier tests of this very suspect
    scanned: int = 1  # suspects among whom a scan divided its α


class Closing(Record):
    """Written last. It makes a run finished, and names every file that the verdict rests on."""

    finished: AwareDatetime
    alpha: float = Field(gt=0, lt=1)
    verdict: Outcome
    p_bound: float | None
    queries: int
    hits: int
    header: Digest
    evidence: Digest
    answers: dict[int, Digest]
    rule: int = Field(1, ge=1, le=RULE_VERSION)  # the version that decided; runs before format 3 do not say
    sif_version: Annotated[str | None, OMITTED_IF_UNSET] = None
    history: Annotated[History | None, OMITTED_IF_UNSET] = None


def is_finished(folder: Path) -> bool:
    """Whether the folder holds a run that has its verdict."""
    return (folder / CLOSING).exists()


def finish(
    transcript: Transcript, store: TriggerStore, evidence: Evidence, verdict: Verdict, history: History | None
) -> None:
    """Close a run so that it holds the triggers that `evidence` opens, and no trace of any other."""
    folder = transcript.folder
    transcript.keep_first(verdict.queries)
    shutil.rmtree(folder / "images", ignore_errors=True)  # a finish that was cut short may have opened more
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()
    for index in range(verdict.queries):
        if image := store.image(index):
            write_whole(_image_path(folder, index), image, durable=False)
    for seal in evidence.seals:
        if timestamp := store.timestamp(seal):
            write_whole(_timestamp_path(folder, seal), timestamp)
    write_whole(folder / TOKENIZER, store.tokenizer_definition())
    evidence.save(folder / EVIDENCE)
    Closing(
        finished=now(),
        **verdict.model_dump(include={"alpha", "verdict", "p_bound", "queries", "hits", "rule"}),
        header=_digest_of(folder / HEADER),
        evidence=_digest_of(folder / EVIDENCE),
        answers={index: _digest_of(transcript.path(index)) for index in sorted(transcript.answers)},
        sif_version=sif_version(),
        history=history,
    ).save(folder / CLOSING)


@dataclass(frozen=True)
class Run:
    """A finished run's folder. As a `TriggerStore` it offers the triggers that it opens, for a retest."""

    transcript: Transcript
    closing: Closing
    decided_by: Detector  # under the run's own version of the rule
    scores: list[Score]
    verdict: Verdict  # recomputed

    @classmethod
    def open(cls, folder: StrPath) -> "Run":
        """The run, with every file checked and every answer scored afresh."""
        folder = Path(folder)
        if not (folder / HEADER).exists():
            raise InputError(f"{folder} is not a run (it has no {HEADER}): name a folder that `sif verify` wrote.")
        transcript = Transcript.open(folder)
        if not is_finished(folder):
            raise InputError(f"{folder} is unfinished (it has no {CLOSING}): run the same `sif verify` again.")
        closing = Closing.load(folder / CLOSING)
        evidence = Evidence.load(folder / EVIDENCE)
        read_json_bytes(folder / HEADER, closing.header)
        read_json_bytes(folder / EVIDENCE, closing.evidence)
        _check_order(folder, closing, evidence)
        _check_answers(transcript, closing, evidence)
        tokenizer = load_tokenizer(read_json_bytes(folder / TOKENIZER, evidence.rule.tokenizer))
        detector = detector_for(evidence, tokenizer, closing.rule)
        scores = detector.score(transcript.texts(len(evidence.triggers)))
        verdict = detector.decide(scores, closing.alpha, transcript.header.who)
        if _outcome(verdict) != _outcome(closing):
            raise damaged(
                folder / CLOSING, f"its answers give {verdict.verdict!r} with {verdict.hits} hits, not what it states"
            )
        run = cls(transcript, closing, detector, scores, verdict.model_copy(update={"run": str(folder)}))
        for index in range(verdict.queries):
            run.image(index)
        return run

    @property
    def evidence(self) -> Evidence:
        """The owner's side, for the triggers that the run opens."""
        return self.decided_by.evidence

    @property
    def folder(self) -> Path:
        return self.transcript.folder

    @property
    def set_id(self) -> str:
        return self.transcript.header.set_id

    @property
    def triggers(self) -> list[Opened]:
        return self.evidence.triggers

    @property
    def made_for(self) -> Identity:
        return self.evidence.source

    @property
    def rule(self) -> Rule | TargetRule:
        return self.evidence.rule

    @property
    def run_digest(self) -> str:
        """Changes if anything that the verdict rests on does."""
        return _digest_of(self.folder / CLOSING)

    @property
    def route_key(self) -> bytes:
        return derived_key(bytes.fromhex(self.triggers[0].key), "route")

    @property
    def photo_digests(self) -> set[str]:
        return set()

    def detector(self) -> Detector:
        if self.closing.rule == RULE_VERSION:
            return self.decided_by
        return detector_for(self.evidence, self.decided_by.tokenizer)

    def image_path(self, index: int) -> Path:
        return _image_path(self.folder, index)

    def image(self, index: int) -> bytes:
        return read_image(self.image_path(index), self.triggers[index].image)

    def timestamp(self, seal: Seal) -> bytes | None:
        path = _timestamp_path(self.folder, seal)
        return read_bytes(path) if path.exists() else None

    def tokenizer_definition(self) -> bytes:
        return read_json_bytes(self.folder / TOKENIZER, self.rule.tokenizer)


def open_set_or_run(folder: StrPath, *, may_be_empty: bool = False) -> FingerprintSet | Run:
    """Whichever the folder holds."""
    is_run = (Path(folder) / HEADER).exists() and not (Path(folder) / MANIFEST).exists()
    return Run.open(folder) if is_run else FingerprintSet.open(folder, may_be_empty=may_be_empty)


def _outcome(result: Verdict | Closing) -> tuple[str, int, str]:
    return result.verdict, result.hits, f"{result.p_bound or 0:.6g}"


def _digest_of(path: Path) -> str:
    return sha256(read_json_bytes(path))


def _check_answers(transcript: Transcript, closing: Closing, evidence: Evidence) -> None:
    for index in closing.answers.keys() | transcript.answers.keys():
        read_json_bytes(transcript.path(index), closing.answers.get(index, "added later"))
    for index, trigger in enumerate(evidence.triggers):
        answer = transcript.answers.get(index)
        if answer and (answer.prompt, answer.image) != (trigger.prompt, trigger.image):
            raise damaged(transcript.path(index), "it answers another trigger")


def _check_order(folder: Path, closing: Closing, evidence: Evidence) -> None:
    opened = len(evidence.triggers)
    is_in_order = [trigger.index for trigger in evidence.triggers] == list(range(opened))
    if not (opened and is_in_order and opened == closing.queries):
        raise damaged(folder / EVIDENCE, "a trigger is left out, or out of order")
    if len({trigger.key for trigger in evidence.triggers}) < opened:
        raise damaged(folder / EVIDENCE, "two triggers share a key")
    for control in evidence.controls:
        if len(control.answers) > opened or (control.unopened and len(control.answers) < opened):
            raise damaged(folder / EVIDENCE, "a control's answers do not line up with the triggers")


def _image_path(folder: Path, index: int) -> Path:
    return folder / "images" / f"{trigger_id(index)}.png"


def _timestamp_path(folder: Path, seal: Seal) -> Path:
    return folder / "timestamps" / f"{seal.digest}.tsr"
