"""Findings with a base."""

import numpy as np
import pytest
from support.weights import CONNECTOR, part, random_weights, rounded, save_gguf, tuned

from sif.errors import InputError

BASE = random_weights(0)
STRANGER = random_weights(1)


def mixed(*terms):
    """The base, plus these multiples of models' changes from it."""
    return {name: array + sum(scale * (model[name] - array) for scale, model in terms) for name, array in BASE.items()}


@pytest.mark.parametrize("rank", [None, 1, 8])
@pytest.mark.parametrize("parts", [("vision", "connector", "language"), ("language",), ("connector",)])
def test_a_copy_is_told_from_a_sibling_and_from_the_base(compare, parts, rank):
    source = tuned(BASE, 1, parts=parts, rank=rank)
    thief = tuned(source, 2, size=0.06)
    for suspect, finding, share in [
        (thief, "related", 1),
        (rounded(thief), "related", 1),  # its noise is four times the source's change
        (tuned(BASE, 2, parts=parts, rank=rank), "shared base", 0),
        (BASE, "shared base", 0),
        (rounded(BASE), "shared base", 0),
    ]:
        result = compare(source, suspect, BASE)
        assert (result.finding, result.own_change) == (finding, pytest.approx(share, abs=0.15))
        assert {each.part for each in result.parts if each.own_change is not None} == set(parts)


def test_a_change_that_quantising_drowns_is_said_to_be_unmeasurable(compare):
    base = rounded(BASE, "BF16")
    source = tuned(base, 1, size=1e-4)
    for suspect in (source, base):
        result = compare(source, rounded(suspect), base)
        assert result.finding == "shared base"
        assert "too small to be measured" in result.notes[0]


def test_a_sibling_that_trained_harder_on_similar_data_is_no_copy(compare):
    common = tuned(BASE, 1, rank=4)
    source = mixed((1, common), (1, tuned(BASE, 2)))
    sibling = mixed((2, common), (2, tuned(BASE, 3)))  # over all directions it carries 100%
    result = compare(source, sibling, BASE)
    assert (result.finding, result.own_change) == ("shared base", pytest.approx(0, abs=0.1))


def test_a_sibling_is_no_copy_at_the_scale_that_suits_it_best(compare):
    common = tuned(BASE, 1, rank=1)
    shared_detail = tuned(BASE, 2)
    source = mixed((1, common), (1, shared_detail))
    sibling = mixed((1.23, common), (0.77, shared_detail), (2, tuned(BASE, 3)))
    assert compare(source, sibling, BASE).finding == "shared base"


def test_a_merge_of_the_source_with_its_base_is_related(compare):
    source = tuned(BASE, 1)
    result = compare(source, mixed((0.6, source)), BASE)
    assert (result.finding, result.own_change) == ("related", pytest.approx(0.6, abs=0.01))


def test_a_public_change_to_some_parts_is_not_the_sources_own(compare):
    public = tuned(BASE, 1, size=0.3, parts=["vision", "language"])
    source, sibling = (tuned(public, seed, parts=["connector"]) for seed in (2, 3))
    result = compare(source, sibling, BASE)
    assert result.finding == "shared base"
    assert [round(each.own_change) for each in result.parts] == [1, 0, 1]


def test_weight_decay_is_not_the_sources_own(compare):
    base = rounded(BASE, "BF16")
    decayed = {name: 0.95 * array for name, array in base.items()}
    source, sibling = (tuned(decayed, seed, size=0.002) for seed in (1, 2))
    assert compare(source, sibling, base).finding == "shared base"
    assert compare(source, tuned(source, 3, size=0.002), base).finding == "related"


@pytest.mark.parametrize("size", [1e-5, 1e-4, 1e-3])
@pytest.mark.parametrize("saved_as", ["F32", "BF16"])
def test_saving_the_base_in_16_bits_is_not_the_sources_own(compare, size, saved_as):
    start = rounded(BASE, "BF16")
    source, sibling = (rounded(tuned(start, seed, size=size), saved_as) for seed in (1, 2))
    assert {compare(source, suspect, BASE).finding for suspect in (start, sibling)} == {"shared base"}


def test_a_copy_need_not_be_rounded_as_the_source_was(compare):
    base = rounded(BASE, "BF16")
    exact = tuned(base, 1, size=0.002, rank=4)
    assert compare(rounded(exact, "BF16"), exact, base).finding == "related"


@pytest.mark.parametrize("quantised", ["source", "base"])
def test_a_quantised_source_or_base_convicts_no_sibling(compare, tmp_path, quantised):
    source, sibling = (tuned(BASE, seed, size=0.002) for seed in (1, 2))
    if quantised == "source":
        result = compare(save_gguf(source, tmp_path / "source"), save_gguf(sibling, tmp_path / "sibling"), BASE)
    else:
        result = compare(source, sibling, save_gguf(BASE, tmp_path / "base"))
    assert result.finding == "shared base"
    assert "full precision" in result.notes[0]


def test_a_source_with_a_new_connector_is_told_from_its_base(compare):
    source = BASE | part(STRANGER, "connector")
    assert compare(source, rounded(source), BASE).finding == "related"
    assert compare(source, tuned(BASE, 1), BASE).finding == "shared base"


def test_a_change_to_a_single_weight_convicts_no_one_by_chance(compare):
    connector = BASE[CONNECTOR].copy()
    connector[3, 40] += np.float32(0.002)
    source = BASE | {CONNECTOR: connector}
    sibling = tuned(BASE, 1, size=0.04)
    sibling[CONNECTOR][3, 40] = connector[3, 40]
    assert compare(source, sibling, BASE).finding == "shared base"


def test_a_stranger_stays_a_stranger(compare):
    source = tuned(BASE, 1)
    assert compare(source, STRANGER, BASE).finding == "no match"
    assert compare(source, STRANGER | part(BASE, "vision", "language"), BASE).finding == "shared parts"


@pytest.mark.parametrize("base", [STRANGER, part(BASE, "language"), STRANGER | part(BASE, "vision")])
def test_a_base_that_the_source_was_not_tuned_from_is_refused(compare, base):
    with pytest.raises(InputError, match="was not tuned from"):
        compare(tuned(BASE, 1), BASE, base)


def test_the_source_is_refused_as_its_own_base(compare):
    with pytest.raises(InputError, match="the source's own weights"):
        compare(BASE, STRANGER, BASE)
