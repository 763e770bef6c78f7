"""The `sif` program: set up the process, run one command, and turn its errors into one line."""

import ctypes
import io
import logging
import os
import platform
import sys

import typer

import sif
from sif.cli.app import app
from sif.cli.output import say

# glibc's mallopt parameters
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


@app.callback()
def _prepare() -> None:
    from sif.cli.terminal import Notes

    notes = logging.getLogger("sif")
    notes.handlers, notes.level, notes.propagate = [Notes()], logging.INFO, False
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    keep_freed_memory()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def keep_freed_memory() -> None:
    """Mapping it afresh is a seventh of a CPU step. This holds for the whole process, so the library leaves it."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name or an answer may not fit the terminal's encoding
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="sif", standalone_mode=False))
    except typer.TyperException as error:
        message, status = f"{error.format_message()} See `sif --help`.", 2
    except sif.SifError as error:
        message, status = str(error), 2 if isinstance(error, sif.InputError) else 1
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        message, status = (
            f"Cannot write {error.filename2 or error.filename} ({error.strerror}): choose another place.",
            2,
        )
    except OSError as error:
        message, status = f"{error}.", 1
    say(f"sif: {message}")
    sys.exit(status)
