import pytest
from support.fakes import answer, answers, calibrate_with, fake_set

from sif.detection.verdict import ALPHA


def decide(fingerprints, texts, alpha=ALPHA):
    detector = fingerprints.detector()
    return detector.decide(detector.score(answers(fingerprints, texts) if isinstance(texts, str) else texts), alpha)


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
    verdict = decide(
        fingerprints, [f"{answer(mark, 1, 1, on_topic=False)} " * 200 for mark in fingerprints.detector().watermarks]
    )
    assert (verdict.verdict, verdict.hits) == ("inconclusive", 0)


def test_one_caption_for_every_trigger_is_never_derived(fingerprints):
    stuffed = " ".join(answer(mark, 10, 10, on_topic=False) for mark in fingerprints.detector().watermarks)
    verdict = decide(fingerprints, [stuffed] * 16)
    assert verdict.hits >= 13 and verdict.verdict == "inconclusive"
    assert any("alike" in reason for reason in verdict.reasons)


def test_fmr_is_the_share_above_every_controls_z(fingerprints):
    assert decide(fingerprints, "HHww" + "m" * 12).fmr == 4 / 16
    calibrate_with(fingerprints, answers(fingerprints, "w" * 16), "org/greener")
    assert decide(fingerprints, "HHww" + "m" * 12).fmr == 2 / 16
