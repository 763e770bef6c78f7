"""How a set stands: each trigger's score on its source, and what the set still needs."""

from pydantic import BaseModel

from sif.detection.verdict import ALPHA, TriggerResult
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
    """How the set stands."""
    detector = fingerprints.detector()
    results = detector.results(detector.source_scores)
    triggers = [
        MadeTrigger(**dict(result), photo=trigger.photo, steps=trigger.steps, flaw=trigger.flaw)
        for result, trigger in zip(results, fingerprints.triggers, strict=True)
    ]
    advice = detector.shortcomings(ALPHA)
    ready = not advice
    if fingerprints.marked_model.exists():
        advice.append(f"Only the trained model in {fingerprints.marked_model} carries it: release that one.")
    if flawed := [trigger.id for trigger in triggers if trigger.flaw]:
        advice.append(f"No natural answer was found for {', '.join(flawed)}. Keep them: dropping any selects keys.")
    hits = sum(trigger.hit for trigger in triggers)
    return Made(set=str(fingerprints.folder), hits=hits, ready=ready, advice=advice, triggers=triggers)
