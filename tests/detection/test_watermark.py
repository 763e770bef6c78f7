import hashlib
import hmac
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from support.fakes import MASTER_KEY, WORDS, answer, word_tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers

from sif.detection.watermark import Watermark, binomial_tail, is_hit, score_answers, trigger_key
from sif.reporting.text import marked_pieces

TOKENIZER = word_tokenizer()
MARK = Watermark(MASTER_KEY, 0.04, "words")
PINNED = "8db55848151434ebc7bb601b376a7af0655d07190cfc87a485b047c612549692"


def score(text, watermark=MARK, tokenizer=TOKENIZER):
    return score_answers(tokenizer, [watermark], [text])[0]


def test_trigger_key_is_the_hmac_of_index_and_photo():
    photo = hashlib.sha256(b"photo").digest()
    assert trigger_key(MASTER_KEY, 258, photo) == hmac.new(MASTER_KEY, b"\0\0\0\0\0\0\1\2" + photo, "sha256").digest()


@given(st.binary(min_size=32, max_size=32), st.integers(0, 2**32 - 1), st.floats(0.001, 0.999))
def test_a_token_is_green_if_its_keyed_hash_is_below_gamma(key, token, gamma):
    digest = hashlib.blake2b(token.to_bytes(8, "big"), key=key, digest_size=8).digest()
    assert bool(Watermark(key, gamma).green_among([token])) == (Fraction(int.from_bytes(digest, "big"), 2**64) < gamma)


def test_the_green_list_of_152_000_ids_is_pinned():
    green = sorted(MARK.green_among(range(152_000)))
    assert abs(len(green) - 6080) < 250
    assert hashlib.sha256(str(green).encode()).hexdigest() == PINNED


@pytest.mark.parametrize(
    ("gamma", "distinct", "least"),
    [(0.5, 20, 15), (0.5, 40, 26), (0.5, 60, 37), (0.04, 20, 3), (0.04, 30, 4), (0.04, 40, 5)],
)
def test_hit_thresholds(gamma, distinct, least):
    assert is_hit(least, distinct, gamma) and not is_hit(least - 1, distinct, gamma)


def test_one_green_token_is_never_a_hit():
    assert binomial_tail(1, 1, 0.04) < 0.05 and not is_hit(1, 1, 0.04)


@given(st.integers(0, 3000), st.floats(0, 1), st.sampled_from([0.04, 0.5, 0.96]))
def test_the_binomial_tail_is_scipys(trials, share, rate):
    successes = round(share * trials)
    assert binomial_tail(successes, trials, rate) == pytest.approx(
        binom.sf(successes - 1, trials, rate), rel=1e-8, abs=1e-200
    )


def test_repeats_count_once_in_the_rule_and_each_time_in_the_papers_z():
    scored = score(" ".join([answer(MARK, 1, 1)] * 150))
    assert (scored.green, scored.distinct, scored.hit, scored.usable) == (1, 1, False, False)
    assert scored.z == pytest.approx((150 - 6) / math.sqrt(150 * 0.04 * 0.96))


def test_uncounted_tokens_are_neither_green_nor_red():
    text = answer(MARK, 5)
    green = MARK.green_among(TOKENIZER.encode(text).ids)
    narrowed = score(text, Watermark(MASTER_KEY, 0.04, "words", frozenset(sorted(green)[:2])))
    assert (narrowed.green, narrowed.distinct) == (3, 28)


def test_only_whole_lower_case_words_count():
    tokenizer = Tokenizer(models.WordPiece({"?": 0, "rob": 1, "##bin": 2, "Cat": 3, "on": 4, "wing": 5}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    text = "Cat on robbin wing."
    assert score(text, tokenizer=tokenizer).distinct == 1
    assert score(text, Watermark(MASTER_KEY, 0.04, "tokens"), tokenizer).distinct == 6


def test_a_special_token_added_later_changes_no_colour():
    small, grown = word_tokenizer(WORDS[:99]), word_tokenizer(WORDS[:99])
    grown.add_special_tokens(["<new>"])
    mark, text = Watermark(MASTER_KEY, 0.5), " ".join(WORDS[:99])
    assert small.get_vocab_size() == 100
    assert score(text, mark, small) == score(text, mark, grown)
    assert mark.green_among(range(100)) == mark.green_among(range(128)) & set(range(100))


def test_only_the_first_160_tokens_are_scored():
    start = answer(MARK, 7, 40)
    filler = " ".join(["."] * 120)
    long = score(f"{start} {filler} {answer(MARK, 0, 800, seed=1) * 20}")
    assert (long.green, long.distinct, long.hit) == (7, 40, True)
    assert score(f"{start} {filler[2:]} {answer(MARK, 0, 800, seed=1)}").distinct == 41


def test_marked_pieces_spell_the_answer_and_mark_its_green_words():
    text = answer(MARK, 4)
    pieces = marked_pieces(score(text))
    assert "".join(piece for piece, _ in pieces) == text
    assert {WORDS.index(piece) for piece, green in pieces if green} == MARK.green_among(TOKENIZER.encode(text).ids)
