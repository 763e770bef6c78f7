"""The detector for a watermark: the decision rule of docs/method.md."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sif.detection import reasons
from sif.detection.records import Identity, MarkedControl, Rule, Seal
from sif.detection.relevance import Relevance
from sif.detection.scoring import Scorer
from sif.detection.sequential import SequentialTest, is_futile
from sif.detection.terms import FLOOR, Terms, Trial, innocent_rate
from sif.detection.verdict import Outcome, TriggerResult, Verdict, trigger_id
from sif.detection.watermark import Score, Watermark, score_answers


@dataclass(frozen=True)
class WatermarkDetector(Scorer):
    """A `Detector` whose `derived` has a bounded chance of being false."""

    rule: Rule

    @cached_property
    def watermarks(self) -> list[Watermark]:
        """Each trigger's green list."""
        return [trigger.watermark(self.rule) for trigger in self.evidence.triggers]

    def score(self, answers: Sequence[str], first: int = 0) -> list[Score]:
        return score_answers(self.tokenizer, self.watermarks[first : first + len(answers)], answers)

    @cached_property
    def photos(self) -> list[frozenset[int]]:
        """The tokens in which the source describes each plain photo, less those that the prompt gives away.

        The paper's recipe stores none, so there its answer to the trigger stands in.
        """
        prompts = {trigger.prompt for trigger in self.evidence.triggers}
        given = {prompt: self.tokenizer.encode(prompt, add_special_tokens=False).ids for prompt in prompts}
        return [
            (watermark.uncounted or self.source_scores[trigger.index].tokens).difference(given[trigger.prompt])
            for trigger, watermark in zip(self.evidence.triggers, self.watermarks, strict=True)
        ]

    def is_off_topic(self, control: int) -> bool:
        scores = self.control_scores[control]
        return reasons.mostly_reasoning(scores) or not Relevance(self.photos, scores).holds(len(scores))

    def innocents(self, seal: Seal | None = None) -> list[MarkedControl]:
        """The controls as they are and as each was sealed, so that no later change can lower π₀.

        On a seal's terms, only a retirement that it holds takes a control out.
        """
        retired = {retirement.who.slug for retirement in (seal or self.evidence).retired}
        sealed = [control for each in self.evidence.seals for control in each.controls]
        return [control for control in [*self.marked_controls, *sealed] if control.who.slug not in retired]

    @cached_property
    def pi0(self) -> float:
        return innocent_rate(self.innocents())

    def terms(self, alpha: float, seal: Seal | None = None) -> Terms:
        """What `derived` takes as the set stands, or with only the triggers and controls of `seal` in its favour."""
        base = self.evidence.base if isinstance(self.evidence.base, Identity) else None
        in_favour = {control.who.slug: control for control in (seal.controls if seal else self.marked_controls)}
        strangers = []
        base_answered = 0
        for control, scores in zip(self.marked_controls, self.control_scores, strict=True):
            counted = in_favour.get(control.who.slug)
            if counted and base and control.who.is_same(base):
                base_answered = max(base_answered, len(counted.marks))
            elif counted and counted.vouches and control.vouches:
                strangers.append(Relevance(self.photos, scores[: len(counted.marks)]))
        source = self.source_scores[: len(seal.triggers)] if seal else self.source_scores
        return Terms(alpha, self.photos, source, self.innocents(seal), strangers, base, base_answered)

    def until_settled(self, scores: Iterable[Score], alpha: float) -> Iterator[Score]:
        trial = Trial(self.terms(alpha))
        at_floor = SequentialTest(alpha, FLOOR)
        usable = 0
        for score in scores:
            yield score
            trial.add(score)
            at_floor.add(score.hit)
            usable += score.usable
            is_blocked = self.pi0 >= 1 and at_floor.significant  # no number of hits could be enough
            if trial.derived or is_blocked or is_futile(trial.test.hits, usable):
                return

    def decide(
        self, scores: Sequence[Score], alpha: float, suspect: Identity | None = None, seal: Seal | None = None
    ) -> Verdict:
        """`derived` must also hold on the terms of `seal`, by default the newest."""
        trial = Trial(self.terms(alpha)).extend(scores)
        seal = seal or next(reversed(self.evidence.seals), None)
        sealed = Trial(self.terms(alpha, seal)).extend(scores) if seal else trial
        faults = [] if trial.derived else list(reasons.faults_of_answers(trial, self._prompts(len(scores))))
        source_rate = self._source_rate_at_lengths_of(scores)
        if trial.derived:
            doubts = list(self._objections(sealed, len(scores), suspect))
        else:
            doubts = faults + self._doubts(trial, has_faults=bool(faults))
            if not doubts and source_rate < reasons.CLEARED_RATE <= reasons.hit_rate(self.source_scores[: len(scores)]):
                doubts = [reasons.too_short(source_rate)]
        outcome: Outcome = "inconclusive" if doubts else "derived" if trial.derived else "no evidence"
        bound = 1.0 if faults else reasons.upper_bound(scores)
        return Verdict(
            verdict=outcome,
            p_bound=sealed.test.p_bound,
            queries=len(scores),
            hits=trial.test.hits,
            reasons=doubts,
            fmr=self.fmr(scores),
            alpha=alpha,
            pi0=sealed.terms.pi0,
            hit_rate_below=bound,
            rules_out=reasons.ruled_out(bound, source_rate),
            triggers_needed=reasons.more_triggers_needed(trial) if outcome == "inconclusive" else None,
            base=self.evidence.base_name,
            triggers=self.results(scores),
        )

    def _source_rate_at_lengths_of(self, scores: Sequence[Score]) -> float:
        """How often an exact copy would hit, if it ended each answer where this suspect does."""
        pairs = zip(self.source_scores, scores, strict=False)
        cut = self.score([source.text[: len(score.text)] if score.telling else "" for source, score in pairs])
        return reasons.hit_rate([each for each, score in zip(cut, scores, strict=True) if score.telling])

    def _objections(self, sealed: Trial, count: int, suspect: Identity | None) -> Iterator[str]:
        """Why answers that are `derived` as the set stands must not be called so."""
        if suspect and (same := [each.who for each in sealed.terms.innocents if each.who.is_same(suspect)]):
            yield reasons.suspect_is_control(same[0])
        yield from self._missing_controls()
        if not sealed.derived:
            yield reasons.unsealed_additions(len(sealed.terms.source), count)

    def _doubts(self, trial: Trial, *, has_faults: bool) -> list[str]:
        """Why answers that are not `derived` cannot be called `no evidence` either, their own faults aside."""
        terms = trial.terms
        count = len(trial.scores)
        doubts = list(reasons.faults_of_triggers(terms, count))
        if doubts:
            doubts += self._missing_controls()
        if trial.test.significant:
            doubts += reasons.lacking_controls(terms, count)
        if not (doubts or has_faults):
            doubts += reasons.unsettled_signal(trial, self.rule.gamma)
        return doubts

    def _missing_controls(self) -> list[str]:
        present = {control.who.slug for control in self.evidence.controls}
        missing = {control.who.slug: control.who for control in self.innocents() if control.who.slug not in present}
        return [reasons.missing_control(who) for who in missing.values()]

    def _prompts(self, count: int) -> list[str]:
        return [trigger.prompt for trigger in self.evidence.triggers[:count]]

    def shortcomings(self, alpha: float) -> list[str]:
        verdict = self.decide(self.source_scores, alpha)
        if verdict.verdict == "derived":
            return []
        lacking = reasons.lacking_controls(self.terms(alpha), len(self.source_scores))
        return list(dict.fromkeys([*verdict.reasons, *lacking]))

    def matches(self, scores: Sequence[Score]) -> list[bool]:
        """The paper's match: a z above every control's for the same trigger. It covers what a control has answered."""
        pairs = zip(self.control_scores, self.marked_controls, strict=True)
        controls = [answers for answers, control in pairs if control.mostly_usable and not control.related]
        covered = max(map(len, controls), default=0)
        return [
            bool(score.text) and all(score.z > answers[index].z for answers in controls if index < len(answers))
            for index, score in enumerate(scores[:covered])
        ]

    def results(self, scores: Sequence[Score]) -> list[TriggerResult]:
        return [
            TriggerResult(
                id=trigger_id(index),
                answer=score.text,
                green=score.green,
                distinct=score.distinct,
                hit=score.hit,
                z=score.z,
            )
            for index, score in enumerate(scores)
        ]
