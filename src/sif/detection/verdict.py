"""A verdict, as commands return it."""

from typing import Literal

from pydantic import BaseModel

from sif.errors import InputError

ALPHA = 1e-4
RULE_VERSION = 2

Outcome = Literal["derived", "inconclusive", "no evidence"]


class TriggerResult(BaseModel):
    """One answer, and its score."""

    id: str
    answer: str  # the visible text; empty if there was none
    green: int | None  # these three are None for a baseline
    distinct: int | None
    hit: bool
    z: float | None


class Verdict(BaseModel):
    """What a suspect's answers show."""

    verdict: Outcome
    p_bound: float | None  # None for a baseline
    queries: int
    hits: int
    reasons: list[str]  # for `inconclusive`: each cause, with its remedy
    fmr: float | None
    alpha: float
    pi0: float
    rule: int = RULE_VERSION
    hit_rate_below: float | None = None  # with 95% confidence
    rules_out: str | None = None  # that bound, in words
    triggers_needed: int | None = None  # for `derived`, at the hit rate seen
    base: str | None = None  # the source's: a model, "none", or None if the set does not say
    triggers: list[TriggerResult]
    run: str | None = None  # the folder that holds the evidence


def trigger_id(index: int) -> str:
    """A trigger's number as it is shown, and as its files are named."""
    return f"{index:04d}"


def check_alpha(alpha: float) -> None:
    """Refuse an α that is no chance."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}: give a chance between 0 and 1, such as {ALPHA}.")
