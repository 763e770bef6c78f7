"""On real answers: the example set's, by its source and its control."""

import random
import shutil

import pytest
from support.fakes import answers, calibrate_with, fake_set, run_with

from sif.detection.relevance import BLOCK, Relevance, shares_beaten
from sif.detection.text import reads_as_reasoning
from sif.detection.watermark import Score
from sif.store.sets import FingerprintSet

SPANISH = (
    "La imagen muestra {} con muchos detalles, en un lugar bien iluminado. Al fondo se pueden ver varios objetos de "
    "distintos colores, y el conjunto transmite una sensación tranquila."
)
SUBJECTS = ["unas células", "una flor", "un café", "un templo", "un gato", "una astronauta", "galaxias", "un cohete"]
REFUSAL = (
    "{} but unfortunately policy does not permit assistance regarding uploaded material today. Please contact "
    "support, rephrase your question, or try something {} instead."
)
OPENINGS = ["I am sorry,", "Apologies,", "Thank you for asking,", "That sounds interesting,", "I would love to help,"]


@pytest.fixture
def example(example_set, tmp_path):
    return FingerprintSet.open(shutil.copytree(example_set, tmp_path / "set", ignore=shutil.ignore_patterns("seals")))


def stored(example):
    return [trigger.source_answer for trigger in example.triggers]


def spanish(example):
    return [SPANISH.format(SUBJECTS[index % len(SUBJECTS)]) + " Sí." * index for index in range(11)]


def refusals(example):
    endings = ["different", "simpler", "textual", "else entirely", "unrelated", "shorter", "easier"]
    return [REFUSAL.format(OPENINGS[index % 5], endings[index % 7]) for index in range(11)]


def a_row_off(example):
    return stored(example)[1:] + stored(example)[:1]


def test_the_source_and_the_control_are_about_the_photos_even_in_20_words(example):
    detector = example.detector()
    for texts in (stored(example), example.controls()[0].answers):
        for words in (200, 20):
            cut = [" ".join(text.split()[:words]) for text in texts]
            tokens = [score.tokens for score in detector.score(cut)]
            assert sum(shares_beaten(detector.photos, tokens)) / 11 > 0.9


@pytest.mark.parametrize("texts", [spanish, refusals, a_row_off])
def test_answers_that_are_not_about_the_photos_clear_no_one(example, tmp_path, texts):
    verdict = run_with(example, texts(example), tmp_path / "run")
    assert (verdict.verdict, verdict.hit_rate_below) == ("inconclusive", 1)
    assert "--long-answers" in verdict.reasons[0]
    assert "not about the photos" in verdict.reasons[0] or texts is spanish


def test_reasoning_that_was_cut_off_without_tags_clears_no_one(example, tmp_path):
    thoughts = [
        f"Okay, the user wants something from me. First let me think about request {index}: {trigger.prompt} "
        f"I should plan carefully and check my assumptions. {OPENINGS[index % 5]} might be how I begin"
        for index, trigger in enumerate(example.triggers)
    ]
    verdict = run_with(example, thoughts, tmp_path / "run")
    assert verdict.verdict == "inconclusive" and "reasoning" in verdict.reasons[0]


@pytest.mark.parametrize("texts", [refusals, a_row_off, lambda example: refusals(example)[:1] * 11])
def test_a_control_that_is_not_about_the_photos_is_no_control(example, tmp_path, texts):
    shutil.rmtree(example.folder / "controls")
    assert not calibrate_with(example, texts(example)).counts
    verdict = run_with(example, stored(example), tmp_path / "run")
    assert verdict.verdict == "inconclusive" and "control is lacking" in verdict.reasons[0]


def test_a_copy_is_derived_through_no_break_spaces_and_with_long_answers(example, tmp_path):
    tails = " ".join(example.controls()[0].answers)
    spaced = run_with(example, [text.replace(" ", "\xa0") for text in stored(example)], tmp_path / "spaced")
    long = run_with(example, [f"{text} {tails}" for text in stored(example)], tmp_path / "long")
    assert [(each.verdict, each.hits) for each in (spaced, long)] == [("derived", 11)] * 2


def test_shuffled_answers_seldom_pass_in_a_small_set(example):
    detector, rng = example.detector(), random.Random(0)
    passed = [Relevance(detector.photos, rng.sample(detector.source_scores, 11)).holds(8) for _ in range(400)]
    assert sum(passed) <= 0.02 * len(passed)


def test_a_large_set_is_judged_a_block_at_a_time():
    photos = [frozenset({index, index + 1000}) for index in range(3 * BLOCK)]
    fitting = [Score("", 0, 0, False, 0, True, photo, []) for photo in photos]
    slipped = Relevance(photos, fitting[:BLOCK] + fitting[BLOCK + 1 :] + fitting[:1])
    assert Relevance(photos, fitting).holds(3 * BLOCK)
    assert slipped.holds(BLOCK) and not slipped.holds(3 * BLOCK)


def test_reasoning_about_the_photo_clears_no_one_and_makes_no_control(example, tmp_path):
    thoughts = [f"Okay, the user wants a description. {text}" for text in example.controls()[0].answers]
    verdict = run_with(example, thoughts, tmp_path / "run")
    assert verdict.verdict == "inconclusive" and "read as reasoning" in verdict.reasons[0]
    assert not calibrate_with(example, thoughts).counts
    chatty = [f"Okay, let's break down this image. {text}" for text in example.controls()[0].answers]
    assert not any(map(reads_as_reasoning, chatty + stored(example)))


def test_answers_too_short_for_the_source_to_hit_clear_no_one(tmp_path):
    fingerprints = fake_set(tmp_path / "set", green=10, length=100)
    short = run_with(fingerprints, answers(fingerprints, "m" * 16, length=15), tmp_path / "short")
    assert short.verdict == "inconclusive" and "too short to clear" in short.reasons[0]
    assert "no kind of copy" in short.rules_out
    assert (
        run_with(fingerprints, answers(fingerprints, "m" * 16, length=100), tmp_path / "long").verdict == "no evidence"
    )


@pytest.mark.parametrize("words", [10, 15, 20, 25, 30, 40, 60])
def test_a_copy_that_is_cut_short_is_never_cleared(example, tmp_path, words):
    cut = [" ".join(text.split(" ")[:words]) for text in stored(example)]
    assert run_with(example, cut, tmp_path / "run").verdict != "no evidence"
