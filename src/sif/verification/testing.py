"""One test of one suspect: ask until the rule is settled, decide, and store the run."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from sif.detection.detector import Detector, detector_for
from sif.detection.records import Identity
from sif.detection.verdict import Outcome, Verdict, trigger_id
from sif.detection.watermark import Score
from sif.errors import SifError
from sif.files import StrPath
from sif.progress import Progress, silent
from sif.store import runs
from sif.store.seen import Sighting, SightingLog, earlier_sightings, sightings, tests_of
from sif.store.transcript import Header, Transcript
from sif.store.triggers import TriggerStore
from sif.verification.asking import query_for, question
from sif.verification.run_folder import held_transcript
from sif.verification.suspect import Suspect

log = logging.getLogger(__name__)

LISTED_IDS = 10


@dataclass(frozen=True)
class Examiner:
    """Tests suspects with one set's triggers, or one run's."""

    store: TriggerStore
    detector: Detector
    alpha: float  # for each suspect
    ask_all: bool = False
    scanned: int = 1  # suspects that share an α

    def warn_of_limits(self) -> None:
        """Say what keeps any suspect from `derived`, before triggers are spent on one."""
        for shortcoming in self.detector.shortcomings(self.alpha):
            log.warning("No suspect can be `derived` as the set stands. %s", shortcoming)
        seals = self.detector.evidence.seals
        if seals and (covered := len(seals[-1].triggers)) < len(self.store.triggers):
            log.warning("Only the first %d triggers are sealed, and can show `derived`: run `sif seal` again.", covered)
        if seals and self.alpha > (sealed := max(seal.alpha for seal in seals)):
            log.warning("The set is sealed at α = %g, and a `derived` that needs more will fail its audit.", sealed)

    def test(self, suspect: Suspect, out: StrPath | None, progress: Progress = silent) -> Verdict:
        """Run or resume the test, and store it in `out`, or else in the set."""
        who = suspect.who
        earlier = earlier_sightings(self.store.folder, who)
        header = Header(
            set_id=self.store.set_id,
            who=who,
            seen_before=max((sighting.triggers for sighting in earlier), default=0),
            request=suspect.parameters(query_for(self.store, 0)),
            retest_of=self.store.run_digest,
        )
        with held_transcript(self.store, header, out) as transcript:
            if earlier and not transcript.answers:
                _warn_of_repeat(who, earlier, header.seen_before)
            record = self._record_for(transcript)
            scores = self._ask(suspect, transcript, record, progress)
            if not transcript.answers:
                raise SifError("The suspect answered no trigger: run the same command again to retry.")
            self._warn_of_gaps(suspect, transcript, len(scores))
            # The verdict is reached from what the run will hold, just as an audit reaches it.
            evidence = self.detector.opening_only(len(scores))
            verdict = detector_for(evidence, self.detector.tokenizer).decide(scores, self.alpha, who)
            history = self._history(record, who, len(scores), verdict.verdict)
            runs.finish(transcript, self.store, evidence, verdict, history)
        return verdict.model_copy(update={"run": str(transcript.folder)})

    def _record_for(self, transcript: Transcript) -> SightingLog | None:
        """A set remembers its tests. A run that is retested is never changed."""
        return None if self.store.run_digest else SightingLog(self.store.folder, transcript.header)

    def _ask(
        self, suspect: Suspect, transcript: Transcript, record: SightingLog | None, progress: Progress
    ) -> list[Score]:
        texts = question(self.store, suspect, transcript, record.shown if record else lambda count: None)

        def scored() -> Iterator[Score]:
            for index, text in enumerate(texts):
                progress("Asking", index + 1, len(self.store.triggers))
                yield from self.detector.score([text], index)

        with closing(texts):
            if self.ask_all or suspect.answered:
                return list(scored())
            return list(self.detector.until_settled(scored(), self.alpha))

    def _history(self, record: SightingLog | None, who: Identity, asked: int, verdict: Outcome) -> runs.History | None:
        if record is None:
            return None
        record.shown(asked, verdict)
        if not record.is_writable:
            return None
        return runs.History(
            tests=sum(not sighting.as_control for sighting in sightings(self.store.folder)),
            repeats=max(0, len(tests_of(who, earlier_sightings(self.store.folder, who))) - 1),
            scanned=self.scanned,
        )

    def _warn_of_gaps(self, suspect: Suspect, transcript: Transcript, asked: int) -> None:
        if blank := [trigger_id(index) for index in range(asked) if index not in transcript.answers]:
            listed = ", ".join(blank[:LISTED_IDS]) + (", …" if blank[LISTED_IDS:] else "")
            log.warning("%d triggers are unanswered, and count as misses: %s.", len(blank), listed)
        if suspect.answered and (left := len(self.store.triggers) - asked):
            log.warning("The last %d triggers have no answer, and count as not asked yet.", left)


def _warn_of_repeat(who: Identity, earlier: list[Sighting], seen: int) -> None:
    last = earlier[-1]
    opening = "This repeats an earlier test" if tests_of(who, earlier) else "The triggers are not new to this host"
    log.warning(
        "%s: %s has already seen the first %d triggers, last on %s.", opening, last.suspect, seen, last.last.date()
    )
