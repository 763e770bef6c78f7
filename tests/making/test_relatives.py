import json
import shutil
from pathlib import Path

import pytest

import sif
from sif.local.lineage import declared_base
from sif.store.sets import FingerprintSet

FLAGS = ["--count", 1, "--steps", 1, "--min-tokens", 0, "--setting", "answer_tokens=8", "--setting", "extra_rounds=0"]


def folder_with(folder, card=None, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    if card is not None:
        (folder / "README.md").write_text(f"---\n{card}\n---\n# A model\n")
    return str(folder)


@pytest.fixture
def parents(tmp_path):
    return {
        "text": folder_with(tmp_path / "text", model_type="llama", vocab_size=9),
        "clip": folder_with(tmp_path / "clip", model_type="clip", vision_config={}, text_config={}),
        "encoder": str(tmp_path / "siglip-base-patch16-512"),  # it is not there to read
        "vlm": folder_with(tmp_path / "vlm", model_type="llava"),
        "remote": folder_with(tmp_path / "remote", model_type="theirs", vision_config={}, llm_config={}),
        "missing": str(tmp_path / "my-siglip-llava"),
    }


@pytest.mark.parametrize(
    ("card", "base"),
    [
        ("base_model: {vlm}", "vlm"),
        ("base_model:\n- {text}\n- {vlm}\n- {clip}", "vlm"),
        ("base_model: [{remote}]", "remote"),
        ("base_model: [{text}, {clip}, {encoder}]", None),
    ],
)
def test_the_base_is_read_from_the_card_and_parts_are_passed_over(parents, tmp_path, card, base):
    assert declared_base(folder_with(tmp_path / "source", card.format(**parents))) == parents.get(base)


@pytest.mark.parametrize(
    "card",
    [None, "license: mit", "base_model: []", "base_model: [", "base_model: {missing}", "base_model: [{vlm}, {remote}]"],
)
def test_where_the_card_does_not_say_the_owner_is_asked(parents, tmp_path, card):
    with pytest.raises(sif.InputError, match="--base"):
        declared_base(folder_with(tmp_path / "source", card and card.format(**parents)))


def test_an_adapter_names_its_base(parents, tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": parents["vlm"]}))
    assert declared_base(str(tmp_path)) == parents["vlm"]


def test_make_asks_for_the_base_and_then_asks_the_base(tiny, photos, tmp_path, cli):
    source = shutil.copytree(tiny(), tmp_path / "source", ignore=shutil.ignore_patterns("README.md"))
    command = "make", source, photos, "--out", tmp_path / "set", *FLAGS
    base = tiny("llava", 1)
    assert cli(*command).refused("--base MODEL", "--base none")
    assert cli(*command, "--base", tiny()).refused("own weights")
    assert cli(*command, "--base", base, "--control", base).refused("no --control")
    assert not (tmp_path / "set").exists()

    Path(source, "README.md").write_text(f"---\nbase_model: {base}\n---\n")
    assert cli(*command).status == 0
    (control,) = FingerprintSet.open(tmp_path / "set").controls()
    assert (control.who.name, control.related, len(control.answers)) == (base, True, 1)
    assert sif.verify(tmp_path / "set", source).base == base
    assert cli(*command, "--base", "none").refused("another base")
    assert cli(*command, "--base", tiny("llava", 2)).refused("other weights")
    assert cli(*command, "--base", shutil.copytree(base, tmp_path / "moved")).status == 0


def test_a_relative_is_no_unrelated_control_but_its_hits_can_count(tiny, photos, tmp_path, cli):
    assert cli("make", tiny(), photos, "--out", tmp_path / "set", *FLAGS).status == 0
    relative = sif.modify(tiny(), "noise:both:0.0001", tmp_path / "relative")
    assert cli("make", tiny(), photos, "--out", tmp_path / "new", "--control", relative).refused("a copy or a relative")
    assert not (tmp_path / "new").exists()
    assert cli("calibrate", tmp_path / "set", relative).refused("a copy or a relative", "--related")
    assert cli("calibrate", tmp_path / "set", relative, "--related").status == 0
    assert [each.role for each in sif.info(tmp_path / "set").controls] == ["relative"]
    assert sif.calibrate(tmp_path / "set", tiny("llava", 1)).shares_encoder is False
