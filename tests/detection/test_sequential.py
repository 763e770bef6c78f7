import math

import numpy as np
import pytest
from support.simulation import chance_of_derived, early_stop

from sif.cli import options
from sif.detection.sequential import SequentialTest, hit_rate_below, hits_needed, log_evidence, triggers_needed
from sif.detection.verdict import ALPHA


@pytest.mark.parametrize(("hits", "asked", "evidence"), [(7, 7, 3406.9), (8, 8, 12468.0), (11, 12, 51368.9)])
def test_pinned_evidence(hits, asked, evidence):
    assert math.exp(log_evidence(hits, asked, 0.25)) == pytest.approx(evidence, abs=0.05)


def test_pinned_hits_needed():
    assert [hits_needed(asked, 0.25, ALPHA) for asked in (7, 8, 12, 16, 20, 50, 200)] == [None, 8, 11, 13, 15, 29, 81]
    assert options.ALPHA == ALPHA == 1e-4


@pytest.mark.parametrize(("pi0", "alpha"), [(0.25, 0.05), (0.25, 0.01), (0.5, 0.05)])
def test_the_test_keeps_to_alpha_at_the_worst_allowed_hit_rate(pi0, alpha):
    suspects = np.random.default_rng(0).random((1500, 60)) < pi0
    accused = [SequentialTest(alpha, pi0).extend(hits).significant for hits in suspects.tolist()]
    assert alpha / 10 < np.mean(accused) <= alpha


def test_the_exact_chance_of_a_false_accusation_is_below_alpha_and_stopping_early_lowers_it():
    asked_all = chance_of_derived(0.25, 300, stop_early=False)
    assert ALPHA / 10 < chance_of_derived(0.25, 300) <= asked_all <= ALPHA


def test_the_early_stop_spares_the_set_and_seldom_gives_up_on_a_weak_copy():
    assert np.searchsorted(early_stop(0.04, 200), 0.5) <= 37
    assert early_stop(0.15, 200)[-1] <= 0.05


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_the_upper_bound_holds_wherever_the_asking_stops(rate):
    hits = (np.random.default_rng(0).random((400, 40)) < rate).cumsum(1).tolist()
    bounds = {(hit, asked): hit_rate_below(hit, asked) for asked in range(1, 41) for hit in range(asked + 1)}
    ever_wrong = [any(bounds[hit, asked] <= rate for asked, hit in enumerate(row, 1)) for row in hits]
    assert np.mean(ever_wrong) <= 0.05 and bounds[round(40 * rate), 40] < rate + 0.3


def test_pinned_upper_bounds():
    assert [hit_rate_below(*counts) <= 0.5 for counts in [(0, 5), (0, 6), (1, 10), (1, 11), (2, 11)]] == [0, 1, 0, 1, 0]
    assert hit_rate_below(0, 0) == hit_rate_below(8, 8) == 1


def test_the_estimate_of_triggers_is_the_fewest_that_suffice():
    needed = triggers_needed(0.5, 0.25, ALPHA)
    assert log_evidence((needed - 1) / 2, needed - 1, 0.25) < -math.log(ALPHA) <= log_evidence(needed / 2, needed, 0.25)
    assert (triggers_needed(1, 0.25, ALPHA), triggers_needed(0.25, 0.25, ALPHA)) == (8, None)


def test_thousands_of_hits_do_not_overflow():
    test = SequentialTest(ALPHA, 0.25).extend([True] * 3000)
    assert test.significant and 0 < test.p_bound < 1e-300
