"""How many of a set's triggers still hit under one condition."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from sif.detection.detector import Detector
from sif.detection.rates import wilson_interval
from sif.detection.verdict import ALPHA, Outcome
from sif.responders.asking import ask
from sif.responders.base import Query, Responder
from sif.store.sets import FingerprintSet
from sif.verification.asking import query_for

SAMPLE_TEMPERATURE = 0.7

Texts = list[list[str]]  # for each trigger, its answers


class Survival(BaseModel):
    """One condition's result."""

    condition: str
    hits: int
    answers: int
    hit_rate: float
    interval: tuple[float, float]  # Wilson's, at 95%
    fmr: float | None
    verdict: Outcome  # from the first answer to each trigger
    queries: int  # that the verdict took
    texts: Texts  # the first answer, and then the sampled ones
    weights_reached: dict[str, float] = {}  # by change: the share of the weights that lie in the matrices it alters


def passes(fingerprints: FingerprintSet, samples: int) -> list[list[Query]]:
    """Every trigger as `verify` asks it and, if there are `samples`, every trigger again with sampling."""
    greedy = [query_for(fingerprints, index) for index in range(len(fingerprints.triggers))]
    sampled = [replace(query, temperature=SAMPLE_TEMPERATURE, samples=samples) for query in greedy]
    return [greedy, sampled] if samples else [greedy]


def survival(detector: Detector, name: str, answered: Sequence[Texts]) -> Survival:
    """Score the answers of each of the `passes`."""
    texts = [[text for answers in of_trigger for text in answers] for of_trigger in zip(*answered, strict=True)]
    rounds = [detector.score(answers) for answers in zip(*texts, strict=True)]
    hits = sum(score.hit for scores in rounds for score in scores)
    answers = len(rounds) * len(texts)
    verdict = detector.decide(rounds[0], ALPHA)
    return Survival(
        condition=name,
        hits=hits,
        answers=answers,
        hit_rate=hits / answers,
        interval=wilson_interval(hits, answers),
        fmr=verdict.fmr,
        verdict=verdict.verdict,
        queries=len(list(detector.until_settled(rounds[0], ALPHA))),
        texts=texts,
    )


def measure(
    fingerprints: FingerprintSet, detector: Detector, responder: Responder, name: str, samples: int
) -> Survival:
    """Ask any responder and score it, keeping nothing."""
    answered = [
        [[reply.text or "" for reply in replies] for replies in ask(responder, queries)]
        for queries in passes(fingerprints, samples)
    ]
    return survival(detector, name, answered)
