"""A finished run: a transcript, with all that a third party needs to reach its verdict again."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import AwareDatetime, Field

from sif.detection.detector import Detector
from sif.detection.records import Digest, Evidence, Seal, now
from sif.detection.target_detector import detector_for
from sif.detection.verdict import Outcome, Verdict, trigger_id
from sif.detection.watermark import Score, load_tokenizer
from sif.digests import sha256
from sif.errors import InputError
from sif.files import StrPath, damaged, read_bytes, read_checked, write_whole
from sif.records import Record
from sif.store.sets import TOKENIZER, FingerprintSet, read_image
from sif.store.transcript import HEADER, Transcript

EVIDENCE = "evidence.json"
CLOSING = "verdict.json"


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


def is_finished(folder: Path) -> bool:
    return (folder / CLOSING).exists()


def finish(transcript: Transcript, fingerprints: FingerprintSet, detector: Detector, verdict: Verdict) -> None:
    """Open the triggers that the verdict used, and no others."""
    folder, evidence = transcript.folder, detector.opening_only(verdict.queries)
    for index in range(verdict.queries):
        if image := fingerprints.image(index):
            write_whole(_image_path(folder, index), image, durable=False)
    for seal in evidence.seals:
        if (timestamp := fingerprints.seal_path(seal, "tsr")).exists():
            write_whole(_timestamp_path(folder, seal), read_bytes(timestamp))
    write_whole(folder / TOKENIZER, fingerprints.tokenizer_definition())
    evidence.save(folder / EVIDENCE)
    Closing(
        finished=now(),
        **verdict.model_dump(include={"alpha", "verdict", "p_bound", "queries", "hits"}),
        header=sha256(read_bytes(folder / HEADER)),
        evidence=sha256(read_bytes(folder / EVIDENCE)),
        answers={index: sha256(read_bytes(transcript.path(index))) for index in sorted(transcript.answers)},
    ).save(folder / CLOSING)


@dataclass(frozen=True)
class Run:
    transcript: Transcript
    closing: Closing
    detector: Detector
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
        closing, evidence = Closing.load(folder / CLOSING), Evidence.load(folder / EVIDENCE)
        read_checked(folder / HEADER, closing.header)
        read_checked(folder / EVIDENCE, closing.evidence)
        _check_order(folder, closing, evidence)
        _check_answers(transcript, closing, evidence)
        detector = detector_for(evidence, load_tokenizer(read_checked(folder / TOKENIZER, evidence.rule.tokenizer)))
        scores = detector.score(transcript.texts(len(evidence.triggers)))
        verdict = detector.decide(scores, closing.alpha).model_copy(update={"run": str(folder)})
        if (verdict.verdict, verdict.hits, f"{verdict.p_bound or 0:.6g}") != (
            closing.verdict,
            closing.hits,
            f"{closing.p_bound or 0:.6g}",
        ):
            raise damaged(
                folder / CLOSING, f"its answers give {verdict.verdict!r} with {verdict.hits} hits, not what it states"
            )
        run = cls(transcript, closing, detector, scores, verdict)
        for index in range(verdict.queries):
            run.image(index)
        return run

    @property
    def digest(self) -> str:
        """Changes if anything that the verdict rests on does."""
        return sha256(read_bytes(self.transcript.folder / CLOSING))

    def image(self, index: int) -> bytes:
        return read_image(_image_path(self.transcript.folder, index), self.detector.evidence.triggers[index].image)

    def timestamp(self, seal: Seal) -> bytes | None:
        path = _timestamp_path(self.transcript.folder, seal)
        return read_bytes(path) if path.exists() else None


def _check_answers(transcript: Transcript, closing: Closing, evidence: Evidence) -> None:
    for index in closing.answers.keys() | transcript.answers.keys():
        read_checked(transcript.path(index), closing.answers.get(index, "added later"))
    for index, trigger in enumerate(evidence.triggers):
        answer = transcript.answers.get(index)
        if answer and (answer.prompt, answer.image) != (trigger.prompt, trigger.image):
            raise damaged(transcript.path(index), "it answers another trigger")


def _check_order(folder: Path, closing: Closing, evidence: Evidence) -> None:
    opened = len(evidence.triggers)
    if (
        [trigger.index for trigger in evidence.triggers] != list(range(opened))
        or opened != closing.queries
        or not opened
    ):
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
