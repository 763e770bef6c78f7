import errno
import os
import signal
from importlib.metadata import version

import pytest
import typer

import sif
from sif.files import whole_folder


@pytest.fixture
def export_that(monkeypatch, cli, tmp_path):
    """Run `sif export` with this job in place of its own."""

    def run(job):
        monkeypatch.setattr(sif, "export", lambda *_, **__: job(), raising=False)
        return cli("export", "set", "--out", tmp_path)

    return run


def raising(error):
    def job(*_):
        raise error

    return job


def test_the_version_is_printed(cli):
    outcome = cli("--version")
    assert (outcome.status, outcome.out) == (0, f"sif {version('sif-vlm')}\n")


def test_a_command_chooses_its_exit_status(export_that):
    outcome = export_that(raising(typer.Exit(3)))
    assert (outcome.status, outcome.err) == (3, "")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_unwinds_and_gives_one_line(export_that, tmp_path, number, status):
    def job():
        with whole_folder(tmp_path / "model") as partial:
            (partial / "half").touch()
            signal.raise_signal(number)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    outcome = export_that(job)
    signal.signal(signal.SIGINT, handler)
    assert (outcome.status, outcome.err) == (status, "sif: Stopped.\n") and not list(tmp_path.iterdir())


def test_a_full_disk_gives_one_line_with_the_path(cli, fingerprints, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
    outcome = cli("export", fingerprints.folder, "--out", tmp_path / "sheet")
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    assert f"{tmp_path / 'sheet' / 'questions.csv'} (No space left on device): make room" in outcome.err


def test_a_librarys_own_error_gets_one_line_only_if_the_system_failed(export_that):
    outcome = export_that(raising(Exception(f"I/O error: No space left (os error {errno.ENOSPC})")))
    assert outcome.status == 1 and "make room" in outcome.err
    with pytest.raises(ZeroDivisionError):
        export_that(lambda: 1 / 0)
