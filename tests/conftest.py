import json
import logging
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from support.fakes import fake_set, save_photos

from sif.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def fixed_salt():
    """So that a master key fixes a set's green lists, and tests are seeded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sif.store.sets.new_salt", lambda: "0" * 64)
        yield


@pytest.fixture
def fingerprints(tmp_path):
    return fake_set(tmp_path / "set")


@pytest.fixture
def photos(tmp_path):
    return save_photos(tmp_path / "photos", 4)


@pytest.fixture(scope="session")
def example_set():
    return Path(__file__).parent.parent / "examples" / "set"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model, by family and seed."""
    from support.tiny import save_tiny

    text_only = tmp_path_factory.mktemp("text-only")
    (text_only / "config.json").write_text('{"model_type": "llama"}')

    @cache
    def folder_of(family="llava", seed=0):
        folder = save_tiny(family, tmp_path_factory.mktemp(family), seed)
        Path(folder, "README.md").write_text(f"---\nbase_model: {text_only}\n---\n")  # so it has no base
        return folder

    return folder_of


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    from sif.local.seeding import seeded
    from sif.local.tiny import save_text_model

    with seeded():
        save_text_model(folder := tmp_path_factory.mktemp("text"))
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """Exit 2, and a last line that holds each of `words`."""
        last = self.err.splitlines()[-1]
        assert (self.status, self.out) == (2, "") and last.startswith("sif: "), self
        assert all(word in last for word in words), last
        return True


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments):
        logger = logging.getLogger("sif")
        capsys.readouterr()
        with monkeypatch.context() as patch:
            for name in ("handlers", "level", "propagate"):
                patch.setattr(logger, name, getattr(logger, name))
            patch.setattr(sys, "argv", ["sif", *map(str, arguments)])
            with pytest.raises(SystemExit) as stop:
                main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("sif.responders.api.client.FIRST_WAIT", 0.001)
