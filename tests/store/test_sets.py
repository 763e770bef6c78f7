import json
import stat

import pytest
from support.fakes import MASTER_KEY, fake_set

from sif import InputError
from sif.files import write_whole
from sif.store.keys import new_salt, read_key
from sif.store.sets import FingerprintSet


def edit(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


def test_a_set_opens_as_it_was_stored_and_is_private(fingerprints):
    (fingerprints.folder / "triggers" / "._0000.json").write_bytes(b"\0")
    (fingerprints.folder / "controls" / ".DS_Store").write_bytes(b"\0")
    assert FingerprintSet.open(fingerprints.folder).detector().evidence == fingerprints.detector().evidence
    assert stat.S_IMODE((fingerprints.folder / "master.key").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tokenizer.json", lambda path: path.write_text(path.read_text().replace("baba", "abab"))),
        ("tokenizer.json", lambda path: path.unlink()),
        ("manifest.json", lambda path: edit(path, lambda fields: fields["rule"].pop("gamma"))),
        ("manifest.json", lambda path: edit(path, lambda fields: fields["rule"].update(gamma=0.01))),
        ("manifest.json", lambda path: path.write_text("{")),
        ("manifest.json", lambda path: path.unlink()),
        ("master.key", lambda path: path.write_text("ab" * 32)),
        ("master.key", lambda path: path.unlink()),
        ("triggers/0012.png", lambda path: path.write_bytes(path.read_bytes()[:-9])),
        ("triggers/0003.json", lambda path: path.unlink()),
        ("triggers/0003.json", lambda path: path.write_bytes(path.with_stem("0004").read_bytes())),
        ("triggers/0003.json", lambda path: edit(path, lambda fields: fields["uncounted"].pop())),
    ],
)
def test_a_damaged_set_is_refused_in_one_line_that_names_the_file(fingerprints, cli, name, damage):
    damage(fingerprints.folder / name)
    outcome = cli("verify", fingerprints.folder, "--answers", "any.csv")
    assert outcome.refused(name) and outcome.err.count("\n") == 1


def test_a_set_from_a_newer_version_is_refused(fingerprints, cli):
    edit(fingerprints.folder / "manifest.json", lambda fields: fields.update(format=4, novelty=1))
    assert cli("seal", fingerprints.folder).refused("newer", "upgrade")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    write_whole(tmp_path / "file", b"old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_whole(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "data", [MASTER_KEY, MASTER_KEY.hex().encode(), f" {MASTER_KEY.hex().upper()}\r\n".encode("utf-8-sig")]
)
def test_a_key_file_is_raw_or_hex(tmp_path, data):
    (tmp_path / "key").write_bytes(data)
    assert read_key(tmp_path / "key") == MASTER_KEY


@pytest.mark.parametrize("data", [b"", b"hunter2", b"ab" * 31])
def test_anything_else_is_not_a_key(tmp_path, data):
    (tmp_path / "key").write_bytes(data)
    with pytest.raises(InputError, match="64 hex digits"):
        read_key(tmp_path / "key")


def test_two_sets_under_one_master_key_share_no_trigger_key(tmp_path, monkeypatch):
    monkeypatch.setattr("sif.store.sets.new_salt", new_salt)
    one, other = (fake_set(tmp_path / name, 4, control=None) for name in "ab")
    keys = {trigger.key for each in (one, other) for trigger in each.detector().evidence.triggers}
    assert one.master_key == other.master_key and len(keys) == 8
