import math

import numpy as np
import pytest
from support.fakes import answer, answers, calibrate_with, fake_set

from sif.cli import options
from sif.detection.verdict import ALPHA, SequentialTest, hits_needed, log_evidence
from sif.detection.watermark import Score


def decide(fingerprints, texts, alpha=ALPHA):
    detector = fingerprints.detector()
    return detector.decide(detector.score(answers(fingerprints, texts) if isinstance(texts, str) else texts), alpha)


@pytest.mark.parametrize(("hits", "asked", "evidence"), [(7, 7, 3406.9), (8, 8, 12468.0), (11, 12, 51368.9)])
def test_pinned_evidence(hits, asked, evidence):
    assert math.exp(log_evidence(hits, asked, 0.25)) == pytest.approx(evidence, abs=0.05)


def test_pinned_hits_needed():
    assert [hits_needed(asked, 0.25, ALPHA) for asked in (7, 8, 12, 16, 20, 50, 200)] == [None, 8, 11, 13, 15, 29, 81]
    assert options.ALPHA == ALPHA == 1e-4


@pytest.mark.parametrize(("pi0", "alpha"), [(0.25, 0.05), (0.25, 0.01), (0.5, 0.05)])
def test_the_rule_keeps_to_alpha_at_the_worst_allowed_hit_rate(pi0, alpha):
    suspects = np.random.default_rng(0).random((1500, 60)) < pi0
    scores = {
        (at, hit): Score(str(at), 0, 0, hit, 0, True, frozenset(), []) for at in range(60) for hit in (False, True)
    }
    accused = [
        SequentialTest(alpha, pi0, 60).extend(map(scores.get, enumerate(hits))).derived for hits in suspects.tolist()
    ]
    assert alpha / 10 < np.mean(accused) <= alpha


def test_the_exact_chance_of_a_false_accusation_is_below_the_default_alpha():
    unaccused, accused = np.ones(1), 0.0  # by number of hits
    for asked in range(1, 301):
        unaccused = np.convolve(unaccused, [0.75, 0.25])
        if needed := hits_needed(asked, 0.25, ALPHA):
            accused += unaccused[needed:].sum()
            unaccused[needed:] = 0
    assert ALPHA / 10 < accused <= ALPHA


def test_eight_hits_are_derived_and_later_misses_do_not_undo_it(fingerprints):
    for pattern in ("H" * 8, "H" * 8 + "m" * 8):
        verdict = decide(fingerprints, pattern)
        assert (verdict.verdict, verdict.hits, verdict.reasons) == ("derived", 8, [])
        assert verdict.p_bound == pytest.approx(1 / 12468.0)


def test_misses_are_no_evidence(fingerprints):
    verdict = decide(fingerprints, "m" * 16)
    assert (verdict.verdict, verdict.p_bound, verdict.reasons) == ("no evidence", 1, [])


def test_blanking_the_misses_convicts_no_one(fingerprints):
    verdict = decide(fingerprints, "-H" * 8)
    assert verdict.verdict != "derived" and (verdict.queries, verdict.hits) == (16, 8)


def test_derived_needs_a_control_that_answered_those_triggers(tmp_path):
    fingerprints = fake_set(tmp_path, control=None)
    verdict = decide(fingerprints, "H" * 16)
    assert (verdict.verdict, verdict.fmr, len(verdict.reasons)) == (
        "inconclusive",
        None,
        1,
    ) and "control" in verdict.reasons[0]
    calibrate_with(fingerprints, answers(fingerprints, "m" * 7))
    assert decide(fingerprints, "H" * 16).verdict == "inconclusive"
    calibrate_with(fingerprints, answers(fingerprints, "m" * 8))
    assert decide(fingerprints, "H" * 16).verdict == "derived"


def test_a_control_with_mostly_unusable_answers_does_not_count(tmp_path):
    fingerprints = fake_set(tmp_path, control="m" * 8 + "-")
    assert decide(fingerprints, "H" * 16).verdict == "inconclusive"


def test_the_control_that_hits_most_sets_the_innocent_rate(fingerprints):
    assert fingerprints.detector().pi0 == 0.25
    calibrate_with(fingerprints, answers(fingerprints, "H" * 5 + "m" * 11), "org/steered")
    verdict = decide(fingerprints, "H" * 16)
    assert (verdict.pi0, verdict.verdict) == (0.625, "inconclusive")
    calibrate_with(fingerprints, answers(fingerprints, "H" * 16), "org/copy")
    assert decide(fingerprints, "H" * 16).p_bound == pytest.approx(1)


@pytest.mark.parametrize(
    ("pattern", "reason"), [("w" * 16, "weak signal"), ("m" * 7, "source itself"), ("-" * 9 + "m" * 7, "usable")]
)
def test_reasons(fingerprints, pattern, reason):
    verdict = decide(fingerprints, pattern)
    assert verdict.verdict == "inconclusive" and len(verdict.reasons) == 1 and reason in verdict.reasons[0]


def test_triggers_too_weak_for_their_source_clear_no_one(tmp_path):
    assert "source itself" in decide(fake_set(tmp_path, green=2), "m" * 16).reasons[0]


def test_one_green_word_200_times_is_never_derived(fingerprints):
    verdict = decide(fingerprints, [f"{answer(mark, 1, 1)} " * 200 for mark in fingerprints.detector().watermarks])
    assert (verdict.verdict, verdict.hits) == ("inconclusive", 0)


def test_one_caption_for_every_trigger_is_never_derived(fingerprints):
    stuffed = " ".join(answer(mark, 15, 15) for mark in fingerprints.detector().watermarks)
    verdict = decide(fingerprints, [stuffed] * 16)
    assert verdict.hits >= 13 and verdict.verdict == "inconclusive"
    assert any("alike" in reason for reason in verdict.reasons)


def test_fmr_is_the_share_above_every_controls_z(fingerprints):
    assert decide(fingerprints, "HHww" + "m" * 12).fmr == 4 / 16
    calibrate_with(fingerprints, answers(fingerprints, "w" * 16), "org/greener")
    assert decide(fingerprints, "HHww" + "m" * 12).fmr == 2 / 16


def test_thousands_of_hits_do_not_overflow():
    tally = SequentialTest(ALPHA, 0.25, 3000).extend(
        Score(str(at), 0, 0, True, 0, True, frozenset(), []) for at in range(3000)
    )
    assert tally.derived and 0 < tally.p_bound < 1e-300
