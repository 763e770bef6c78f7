"""Findings without a base."""

import numpy as np
import pytest
from support.weights import CONNECTOR, part, random_weights, rounded, save, tuned

SOURCE = random_weights(0)
STRANGER = random_weights(1)
EMBEDDING = "language_model.embed_tokens.weight"


def similarities(result):
    return {each.part: each.similarity for each in result.parts}


def test_names_shards_width_and_ties_do_not_hide_the_same_weights(compare, tmp_path):
    source = {name: array.astype(np.float16) for name, array in SOURCE.items()}
    arrays = [*reversed(source.values()), source[EMBEDDING]]
    renamed = {f"tensor{at}": array.astype(np.float32) for at, array in enumerate(arrays)}
    result = compare(source, save(renamed, tmp_path / "renamed", shards=3))
    assert result.finding == "same weights"
    assert similarities(result) == {"vision": 1, "connector": 1, "language": 1}


@pytest.mark.parametrize(("name", "place"), [(EMBEDDING, (50, 3)), ("language_model.norm.weight", 5)])
def test_one_changed_value_outside_the_sample_is_not_the_same_weights(compare, name, place):
    changed = SOURCE[name].copy()
    changed[place] += 1e-3
    assert compare(SOURCE, SOURCE | {name: changed}).finding == "related"


def test_a_copy_is_related_and_the_words_say_that_it_may_be_a_sibling(compare):
    result = compare(SOURCE, tuned(SOURCE, 0, size=0.1))
    assert result.finding == "related"
    assert list(similarities(result).values()) == pytest.approx([1.01**-0.5] * 3, abs=1e-3)
    assert any("cannot be told from a sibling" in note and "--base" in note for note in result.notes)


def test_added_tokens_and_dropped_layers_leave_a_copy_related(compare):
    copy = {name: array for name, array in SOURCE.items() if "language_model.layers.0" not in name}
    copy[EMBEDDING] = np.concatenate([SOURCE[EMBEDDING], STRANGER[EMBEDDING][:7]])
    result = compare(SOURCE, copy)
    assert result.finding == "related"
    assert result.parts[2].matched == pytest.approx(1 - 448 / (300 + 3 * 448), abs=1e-4)


def test_a_stranger_is_no_match_although_its_norms_are_alike(compare):
    result = compare(SOURCE, STRANGER)
    assert result.finding == "no match"
    assert set(similarities(result).values()) == {None}
    assert "clears no one" in result.notes[-1]


@pytest.mark.parametrize("public", [("vision",), ("language",), ("vision", "language"), ("vision", "connector")])
def test_public_parts_are_not_a_relation(compare, public):
    result = compare(SOURCE, STRANGER | part(rounded(SOURCE), *public))
    assert result.finding == "shared parts"
    assert {name for name, similarity in similarities(result).items() if similarity} == set(public)


def test_a_connector_with_one_public_matrix_is_not_a_relation(compare):
    own = "multi_modal_projector.own.weight"
    source = SOURCE | {own: STRANGER[EMBEDDING][:16]}
    assert compare(source, SOURCE | {own: STRANGER[EMBEDDING][16:32]}).finding == "shared parts"


def test_connectors_trained_apart_from_one_seed_are_not_a_relation(compare):
    source, stranger = (tuned(SOURCE, seed, size=0.28, parts=["connector"], rank=2) for seed in (1, 2))
    result = compare(source, stranger)
    assert similarities(result)["connector"] > 0.9
    assert result.finding == "shared parts"
    assert compare(source, rounded(tuned(source, 3, size=0.05))).finding == "related"


@pytest.mark.parametrize(
    "start", [np.eye(128, 256), np.ones((128, 256)), np.tile(np.arange(256) / 256, (128, 1))], ids=["eye", "one", "row"]
)
def test_connectors_that_started_from_one_pattern_are_not_a_relation(compare, start):
    source, stranger = (
        SOURCE | {CONNECTOR: (start + 0.01 * weights[CONNECTOR]).astype(np.float32)} for weights in (SOURCE, STRANGER)
    )
    result = compare(source, stranger)
    assert result.finding == "shared parts"
    assert similarities(result)["connector"] is None


def test_a_fixed_table_is_no_shared_part(compare):
    sinusoids = {"vision_tower.positions": np.sin(np.outer(np.arange(64), 0.9 ** np.arange(64))).astype(np.float32)}
    assert compare(SOURCE | sinusoids, STRANGER | sinusoids).finding == "no match"


@pytest.mark.filterwarnings("error")
def test_values_that_are_not_numbers_do_not_spoil_a_finding(compare):
    copy = {name: array.copy() for name, array in SOURCE.items()}
    for array in copy.values():
        array.flat[:3] = [np.nan, np.inf, 3e38]
    assert compare(SOURCE, copy).finding == "related"


def test_a_stack_of_experts_matches_experts_stored_one_by_one(compare):
    experts = np.random.default_rng(0).standard_normal((6, 256, 128), np.float32)
    apart = {f"expert{at}": expert for at, expert in enumerate(experts[::-1])}
    assert compare(SOURCE | {"language_model.experts": experts}, SOURCE | apart).parts[2].matched == 1


def test_the_command_prints_the_finding_or_one_object(cli, tmp_path):
    base = save(SOURCE, tmp_path / "base")
    source = save(tuned(SOURCE, 0), tmp_path / "source")
    stranger = save(STRANGER | part(SOURCE, "vision"), tmp_path / "stranger")
    found = cli("compare", source, stranger, "--json").json
    assert found["finding"] == "shared parts"
    unmatched = [(each["part"], each["similarity"] is None) for each in found["parts"]]
    assert unmatched == [("vision", False), ("connector", True), ("language", True)]
    printed = cli("compare", source, base, "--base", base).out
    assert printed.startswith("Finding: shared base") and "0% ± 0%" in printed
