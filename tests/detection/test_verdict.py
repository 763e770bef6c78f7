import pytest
from support.fakes import answer, answers, calibrate_with, fake_set, model_named

from sif.detection.reasons import ruled_out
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


def test_equal_captions_and_one_refusal_are_never_derived(fingerprints):
    stuffed = " ".join(answer(mark, 10, 10, on_topic=False) for mark in fingerprints.detector().watermarks)
    verdict = decide(fingerprints, ["I cannot help with that.", *[stuffed] * 15])
    assert verdict.hits >= 13 and verdict.verdict == "inconclusive"


def test_a_control_that_hits_early_is_not_derived_once_the_set_has_grown(tmp_path):
    fingerprints = fake_set(tmp_path, 200, control="H" * 12 + "m")
    verdict = decide(fingerprints, fingerprints.controls()[0].answers)
    assert (verdict.pi0, verdict.verdict) == (0.25, "inconclusive") and verdict.p_bound < ALPHA
    assert "not over 2 times a control's" in verdict.reasons[0]
    assert decide(fingerprints, "H" * 24).verdict == "inconclusive"
    assert decide(fingerprints, "H" * 25).verdict == "derived"


def test_the_hits_of_a_terse_control_count(fingerprints):
    terse = [answer(mark, 4, 4) for mark in fingerprints.detector().watermarks]
    assert calibrate_with(fingerprints, terse, "org/terse").model_dump(include={"hits", "counts", "pi0"}) == {
        "hits": 16,
        "counts": False,
        "pi0": 1,
    }
    assert "org/terse hits 16 of 16" in decide(fingerprints, terse).reasons[-1]


def test_the_hits_of_a_control_count_after_a_gap(fingerprints):
    texts = answers(fingerprints, "m" + "H" * 15)
    assert calibrate_with(fingerprints, [texts[0], None, *texts[2:]], "org/gappy").hits == 14
    assert decide(fingerprints, texts).verdict == "inconclusive"


def test_a_suspect_is_not_derived_where_the_source_would_not_be(tmp_path):
    verdict = decide(fake_set(tmp_path, green=1), "H" * 16)
    assert verdict.verdict == "inconclusive" and "it hits 0 of these 16" in verdict.reasons[0]
    assert "will not help" in verdict.reasons[0]


def test_a_control_is_not_derived_whatever_it_answers_later(fingerprints):
    detector = fingerprints.detector()
    scores = detector.score(answers(fingerprints, "H" * 16))
    verdict = detector.decide(scores, ALPHA, model_named("org/control").model_copy(update={"name": "renamed"}))
    assert verdict.verdict == "inconclusive" and "org/control" in verdict.reasons[0]


def test_no_evidence_rules_out_a_hit_rate_of_a_half_and_says_what_that_excludes(fingerprints):
    cleared, unsure = decide(fingerprints, "m" * 15 + "H"), decide(fingerprints, "Hmmmm" * 3)
    assert (cleared.verdict, cleared.hit_rate_below) == ("no evidence", 0.36)
    assert all(words in cleared.rules_out for words in ("under 36%", "unchanged copy", "fine-tuned", "but not"))
    assert "4 bits" not in cleared.rules_out  # a fine-tune's copy at 4 bits can hit less often than that
    assert "4 bits" in ruled_out(0.25, source_rate=1)
    assert unsure.verdict == "inconclusive" and unsure.hit_rate_below > 0.5 and unsure.triggers_needed is None
    assert "do not yet rule out" in unsure.reasons[0]


def test_refusals_do_not_help_to_clear_a_suspect(fingerprints):
    assert decide(fingerprints, "Hmmmmmmmm" + "-" * 7).verdict == "inconclusive"


def test_a_signal_comes_with_a_number_of_triggers_that_suffices(tmp_path):
    fingerprints = fake_set(tmp_path, 120)
    verdict = decide(fingerprints, "mH" * 8)
    assert verdict.verdict == "inconclusive" and f"about {verdict.triggers_needed} triggers" in verdict.reasons[0]
    assert decide(fingerprints, "mH" * (verdict.triggers_needed // 2 + 1)).verdict == "derived"


def test_the_base_must_have_answered_and_is_no_stranger(tmp_path):
    fingerprints = fake_set(tmp_path, control=None, base=model_named("org/base"))
    assert "sif calibrate SET org/base" in decide(fingerprints, "H" * 16).reasons[0]
    assert not calibrate_with(fingerprints, answers(fingerprints, "m" * 16), "org/base").counts
    assert ["control is lacking" in reason for reason in decide(fingerprints, "H" * 16).reasons] == [True]
    calibrate_with(fingerprints, answers(fingerprints, "m" * 16))
    verdict = decide(fingerprints, "H" * 16)
    assert (verdict.verdict, verdict.base) == ("derived", "org/base")


def test_a_base_that_hits_makes_every_verdict_inconclusive_and_is_named(tmp_path):
    fingerprints = fake_set(tmp_path, base=model_named("org/base"))
    assert decide(fingerprints, "H" * 16).verdict == "inconclusive"
    calibrate_with(fingerprints, answers(fingerprints, "H" * 16), "org/base")
    for pattern in "Hm":
        verdict = decide(fingerprints, pattern * 16)
        assert verdict.verdict == "inconclusive" and "cannot tell the source from its base" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("pattern", "asked"),
    [("m" * 80, 25), ("H" + "m" * 79, 37), ("-" * 5 + "m" * 75, 30), ("H" * 80, 8), ("-" * 80, 80)],
)
def test_asking_stops_at_derived_or_once_it_is_futile(tmp_path, pattern, asked):
    fingerprints = fake_set(tmp_path, 80)
    detector = fingerprints.detector()
    assert len(list(detector.until_settled(detector.score(answers(fingerprints, pattern)), ALPHA))) == asked
