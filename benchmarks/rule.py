"""The decision rule's error rates, as docs/method.md gives them: python benchmarks/rule.py"""

import random
import sys
from pathlib import Path
from statistics import mean

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.simulation import chance_of_derived, early_stop, outcomes

from sif.detection.relevance import Relevance, required_share
from sif.store.sets import FingerprintSet
from sif.studies.markdown import table

EXAMPLE_SET = Path(__file__).parent.parent / "examples" / "set"
TRIGGERS = 200
DRAWS = 2000


def asking():
    """Exact chances, for a suspect whose answers hit independently."""
    rows = []
    for rate in (0.04, 0.15, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9):
        derived, given_up = outcomes(rate, TRIGGERS)
        median = min(TRIGGERS, np.searchsorted((derived + given_up).cumsum(), 0.5))
        enough = np.searchsorted(derived.cumsum(), 0.9)
        stopped = early_stop(rate, TRIGGERS)[-1]
        rows.append([rate, f"{derived.sum():.2g}", f"{stopped:.2g}", median, enough if enough <= TRIGGERS else ""])
    print(table(["Hit rate", "Derived", "Given up early", "Median asked", "Triggers for 90%"], rows))
    print(f"Derived at a hit rate of 0.25, all of 2,000 asked: {chance_of_derived(0.25, 2000, stop_early=False):.2g}\n")


def relevance():
    """Real answers to random subsets of the example set: in their own rows, and in random ones."""
    detector = FingerprintSet.open(EXAMPLE_SET).detector()
    rng = random.Random(0)
    rows = []
    for count in (4, 6, 8, 11):
        in_place = []
        shuffled = []
        for _ in range(DRAWS):
            scores = rng.choice([detector.source_scores, *detector.control_scores])
            chosen = rng.sample(range(len(scores)), count)
            photos = [detector.photos[index] for index in chosen]
            in_place.append(Relevance(photos, [scores[index] for index in chosen]).holds(count))
            shuffled.append(Relevance(photos, rng.sample(scores, count)).holds(count))
        rows.append([count, f"{required_share(count):.2f}", f"{mean(in_place):.1%}", f"{mean(shuffled):.1%}"])
    print(table(["Answers", "Share needed", "Real answers that pass", "Shuffled answers that pass"], rows))


if __name__ == "__main__":
    asking()
    relevance()
