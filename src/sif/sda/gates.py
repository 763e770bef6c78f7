"""The gates of the Semantic Divergence Attack (paper §4.1): what each reads, and where it fires."""

import math
import string
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from typing import Protocol

from sif.detection.text import visible_text
from sif.detection.watermark import binomial_tail
from sif.errors import InputError

GATES = ("perplexity", "overlap", "meaning", "length")
USUAL_GATES = GATES[:3]
PAPER_THRESHOLDS = {"perplexity": 1000.0, "overlap": 0.1}  # it gives none for the others
ALLOWANCE = 0.05  # of benign queries, for all calibrated gates together
CONFIDENCE = 0.9  # that fresh benign traffic keeps within it
STOP_WORDS = Path(__file__).parent.parent / "data" / "stop_words.txt"

Readings = dict[str, float]  # by gate
Gates = Mapping[str, float | None]  # each with its threshold, or None if that is still to be set


class Metrics(Protocol):
    """The readings that need a model."""

    def perplexities(self, texts: Sequence[str]) -> list[float]:
        """The perplexity of each text."""

    def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[float]:
        """The cosine of each pair's sentence embeddings."""


@cache
def _stop_words() -> frozenset[str]:
    return frozenset(STOP_WORDS.read_text().split())


def overlap(text: str, other: str) -> float:
    """Jaccard's index of the words that are not stop words."""
    words = _content_words(text)
    other_words = _content_words(other)
    union = words | other_words
    return len(words & other_words) / len(union) if union else 1.0


def _content_words(text: str) -> set[str]:
    unpunctuated = text.lower().translate(str.maketrans("", "", string.punctuation))
    return {word for word in unpunctuated.split() if len(word) > 1} - _stop_words()


def read(
    metrics: Metrics, gates: Collection[str], prompts: Sequence[str], answers: Sequence[str], references: Sequence[str]
) -> list[Readings]:
    """What the gates read of each prompt, with the guarded model's answer and the reference's."""
    answers = list(map(visible_text, answers))
    references = list(map(visible_text, references))
    columns = {
        "perplexity": lambda: metrics.perplexities(prompts),
        "overlap": lambda: list(map(overlap, answers, references)),
        "meaning": lambda: metrics.similarities(answers, references),
        "length": lambda: [float(len(answer.split())) for answer in answers],
    }
    values = {gate: columns[gate]() for gate in gates}
    return [{gate: values[gate][place] for gate in gates} for place in range(len(prompts))]


def fired(thresholds: Mapping[str, float], readings: Readings) -> list[str]:
    """The gates whose readings are past their thresholds."""
    return [gate for gate, level in thresholds.items() if _sign(gate) * readings[gate] < _sign(gate) * level]


def _sign(gate: str) -> int:
    """Perplexity is suspicious when high, and the others when low."""
    return -1 if gate == "perplexity" else 1


def choose_gates(given: Gates | None, has_traffic: bool) -> Gates:
    """The gates that were asked for, or the usual. Without traffic, open thresholds are the paper's."""
    wanted = given or dict.fromkeys(USUAL_GATES if has_traffic else PAPER_THRESHOLDS)
    gates = {name.lower(): level for name, level in wanted.items()}
    for name, level in gates.items():
        if name not in GATES:
            raise InputError(f"There is no gate {name!r}: choose from {', '.join(GATES)}.")
        if level is not None and not (type(level) in (int, float) and math.isfinite(level)):
            raise InputError(f"The threshold of the {name} gate is {level!r}: give a number.")
        if level is None and not has_traffic:
            if name not in PAPER_THRESHOLDS:
                raise InputError(f"The paper has no threshold for {name}: give {name}=NUMBER, or --traffic.")
            gates[name] = PAPER_THRESHOLDS[name]
    return gates


def _allowed(queries: int) -> int:
    """How many of the most extreme benign queries may lie on or past a threshold: a tolerance limit, after Wilks."""
    return next(rank for rank in count() if binomial_tail(rank + 1, queries, ALLOWANCE) < CONFIDENCE)


def check_enough(gates: Gates, queries: int) -> None:
    """Refuse too few benign queries to set the open thresholds."""
    wanted = sum(level is None for level in gates.values())
    if _allowed(queries) < wanted:
        least = next(size for size in count(queries) if _allowed(size) >= wanted)
        raise InputError(f"Calibrating {wanted} gates takes {least} benign queries, and there are {queries}: add more.")


def calibrated(gates: Gates, benign: Sequence[Readings]) -> dict[str, float]:
    """Set the open thresholds. The gates take turns to claim the most extreme query that is left."""
    check_enough(gates, len(benign))
    thresholds = {gate: level for gate, level in gates.items() if level is not None}
    open_gates = [gate for gate in gates if gate not in thresholds]
    unclaimed = list(benign)
    for gate in islice(cycle(open_gates), _allowed(len(benign))):
        unclaimed.sort(key=lambda readings: _sign(gate) * readings[gate])
        thresholds[gate] = unclaimed.pop(0)[gate]
    return thresholds
