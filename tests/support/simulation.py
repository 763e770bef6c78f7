"""The exact chances of the decision rule, for a suspect whose answers are usable and hit independently."""

import numpy as np

from sif.detection.sequential import hits_needed, is_futile
from sif.detection.terms import FLOOR
from sif.detection.verdict import ALPHA


def outcomes(rate, triggers, stop_early=True):
    """For each number of answers from 0, the chance of ending there as `derived`, and of giving up there.

    The rule's other conditions only ever withhold `derived`, so this is the worst case.
    """
    undecided = np.ones(1)  # by number of hits
    derived, given_up = np.zeros((2, triggers + 1))
    for asked in range(1, triggers + 1):
        undecided = np.convolve(undecided, [1 - rate, rate])
        if needed := hits_needed(asked, FLOOR, ALPHA):
            derived[asked] = undecided[needed:].sum()
            undecided[needed:] = 0
        if stop_early and asked < triggers:
            futile = [is_futile(hits, asked) for hits in range(asked + 1)]
            given_up[asked] = undecided[futile].sum()
            undecided[futile] = 0
    return derived, given_up


def chance_of_derived(rate, triggers, stop_early=True):
    return outcomes(rate, triggers, stop_early)[0].sum()


def early_stop(rate, triggers):
    """For each number of answers from 0, the chance that asking has been given up by then."""
    return outcomes(rate, triggers)[1].cumsum()
