from pathlib import Path

import pytest
from support.fakes import MASTER_KEY, WORDS, add_triggers, answers, calibrate_with, fake_set, model_named, run_with

import sif

DATA = Path(__file__).parent.parent / "data"


def test_the_next_step_follows_the_set(tmp_path):
    def next_step():
        return " ".join(sif.info(tmp_path).next_steps)

    fingerprints = fake_set(tmp_path, 0, control=None)
    assert "sif make" in next_step()
    add_triggers(fingerprints, 16)
    assert "sif calibrate" in next_step()
    calibrate_with(fingerprints, answers(fingerprints, "m" * 16))
    assert "Run `sif seal`" in next_step()
    sif.seal(tmp_path)
    assert "is ready" in next_step()
    add_triggers(fingerprints, 1)
    assert "`sif seal` again" in next_step()


def test_a_set_and_its_run_are_told_without_a_key_or_a_green_word(tmp_path, cli):
    fingerprints = fake_set(tmp_path / "set", control="Hm", base=model_named("org/base"))
    calibrate_with(fingerprints, answers(fingerprints, "m" * 16), "org/base")
    digest = sif.seal(fingerprints.folder).digest
    run_with(fingerprints, "H" * 9, tmp_path / "run", model="their page")
    secrets = [MASTER_KEY.hex(), *(trigger.key for trigger in fingerprints.detector().evidence.triggers)]
    greens = {
        score.text[start:end] for score in fingerprints.detector().source_scores for start, end in score.green_spans
    }
    assert greens <= set(WORDS)
    for folder, triggers in [(fingerprints.folder, 16), (tmp_path / "run", 9)]:
        info = cli("info", folder, "--json").json
        assert (info["triggers"], info["source_hits"], info["base"]) == (triggers, triggers, "org/base")
        controls = {each["role"]: (each["hits"], each["answers"]) for each in info["controls"]}
        assert controls == {"control": (1, 16), "base": (0, 16)} and info["seals"][0]["digest"] == digest
        assert [(each["triggers"], each["verdict"]) for each in info["tests"]] == [(9, "derived")]
        printed = cli("info", folder).out
        assert all(words in printed for words in ("org/source", "org/base", "their page", "1/16", "Next"))
        shown = f"{printed} {info}"
        assert not any(secret in shown for secret in secrets) and not any(f" {word} " in shown for word in greens)
    assert sif.info(fingerprints.folder).unseen == 7


@pytest.mark.parametrize("name", ["format-1-run", "format-2-run", "format-2-set"])
def test_what_an_older_release_stored_can_be_inspected(cli, name):
    outcome = cli("info", DATA / name)
    assert outcome.status == 0 and "not declared" in outcome.out


def test_any_other_folder_is_refused(cli, tmp_path):
    assert cli("info", tmp_path).refused("not a set")
