import subprocess
import sys

import sif
from sif.cli.app import app


def test_every_command_is_a_public_function():
    assert all(callable(getattr(sif, command.callback.__name__)) for command in app.registered_commands)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sif", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (
        "verify" in done.stdout
        and "typer" in imported
        and not imported & {"torch", "numpy", "pydantic", "httpx", "rich"}
    )


def test_a_wrong_command_line_gets_one_line(cli, fingerprints):
    for arguments, word in [
        (["make"], "MODEL"),
        (["frobnicate"], "frobnicate"),
        (["verify", fingerprints.folder], "--answers"),
        (["verify", fingerprints.folder, "m", "--alpha", "2"], "alpha"),
        (["verify", fingerprints.folder, "localhost:8000/v1", "--model", "m"], "http://"),
        (["export", fingerprints.folder, "--out", fingerprints.folder / "master.key"], "Cannot write"),
    ]:
        outcome = cli(*arguments)
        assert outcome.refused(word) and outcome.err.count("\n") == 1
