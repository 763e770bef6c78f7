"""How a set stands: each trigger's score on its source, and what the set still needs."""

import math
from itertools import count

from pydantic import BaseModel

from sif.detection.verdict import ALPHA, TriggerResult, hits_needed, log_evidence
from sif.store.sets import FingerprintSet


class MadeTrigger(TriggerResult):
    photo: str
    steps: int
    flaw: str | None  # why no checkpoint's answer was natural


class Made(BaseModel):
    set: str
    hits: int
    ready: bool  # the source's own answers are `derived`
    advice: list[str]
    triggers: list[MadeTrigger]


def summarise(fingerprints: FingerprintSet) -> Made:
    detector, total = fingerprints.detector(), len(fingerprints.triggers)
    tally = detector.tally(ALPHA).extend(detector.source_scores)
    triggers = [
        MadeTrigger(**dict(result), photo=trigger.photo, steps=trigger.steps, flaw=trigger.flaw)
        for result, trigger in zip(detector.results(detector.source_scores), fingerprints.triggers, strict=True)
    ]
    if not detector.has_bound:
        advice = ["A baseline's set gives an FMR, and never `derived`."]
        if fingerprints.marked_model.exists():
            advice.append(f"Only the trained model in {fingerprints.marked_model} carries it: release that one.")
        return Made(set=str(fingerprints.folder), hits=tally.hits, ready=False, advice=advice, triggers=triggers)
    advice = [] if tally.significant else [_why_not_derived(tally.hits, total, detector.pi0)]
    if tally.controlled < total:
        advice.append(
            f"No control has answered {'the newest triggers' if tally.controlled else 'this set'}, and `derived` "
            f"needs one: run `sif calibrate {fingerprints.folder} MODEL` with an unrelated model, best one with the "
            "same vision encoder."
        )
    if flawed := [trigger.id for trigger in triggers if trigger.flaw]:
        advice.append(f"No natural answer was found for {', '.join(flawed)}. Keep them: dropping any selects keys.")
    return Made(set=str(fingerprints.folder), hits=tally.hits, ready=tally.derived, advice=advice, triggers=triggers)


def _why_not_derived(hits: int, total: int, pi0: float) -> str:
    if pi0 >= 1:
        return "A control hits half of these triggers, so they cannot reach `derived`: make a set with a lower budget."
    if needed := hits_needed(total, pi0, ALPHA):
        return (
            f"The set is too weak to reach `derived`: its source hits {hits} of {total}, and needs {needed}. "
            "Grow it with a larger --count, or make a new set with more --steps."
        )
    least = next(size for size in count(total) if log_evidence(size, size, pi0) >= -math.log(ALPHA))
    return f"The set is too small to reach `derived`, which takes at least {least} triggers: raise --count."
