"""The `sif` program: set up the process, run one command, and turn its errors into one line."""

import ctypes
import errno
import io
import logging
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

import sif
from sif.cli.app import app
from sif.cli.output import say

# glibc's mallopt parameters
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

FAILED = 1
BAD_INPUT = 2
SIGNALLED = 128  # plus the signal's number
# The errors that another choice of path avoids.
BAD_PLACE = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
    errno.ELOOP,
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("sif", version("sif-vlm"))
        raise typer.Exit


@app.callback()
def _prepare(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from sif.cli.terminal import NoteHandler

    notes = logging.getLogger("sif")
    notes.handlers = [NoteHandler()]
    notes.setLevel(logging.INFO)
    notes.propagate = False
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    keep_freed_memory()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory: mapping it afresh takes a seventh of a gradient step on a CPU.

    This holds for the whole process, so only programs call it, never the library.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[list[int]]:
    """Let SIGTERM unwind like Ctrl-C, so that servers stop and partial files go. Gives the signals received."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` signals both the process and its group, which must not cut the unwinding
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)


def _explained(error: Exception) -> tuple[str, int] | None:
    """The line and the exit status for an error, unless it is a fault in sif."""
    from sif.files import is_disk_full, system_error_in

    if isinstance(error, typer.TyperException):
        return f"{error.format_message()} See `sif --help`.", BAD_INPUT
    if isinstance(error, sif.SifError):
        return str(error), BAD_INPUT if isinstance(error, sif.InputError) else FAILED
    cause = system_error_in(error)
    if cause is None:
        return (f"{error}.", FAILED) if isinstance(error, OSError) else None
    path = cause.filename2 or cause.filename
    if is_disk_full(cause):
        return f"Cannot write {path or 'to the disk'} ({cause.strerror}): make room, and run the command again.", FAILED
    if path and cause.errno in BAD_PLACE:
        return f"Cannot write {path} ({cause.strerror}): choose another place.", BAD_INPUT
    return f"{cause}.", FAILED


def _stop(message: str, status: int) -> NoReturn:
    say(f"sif: {message}")
    sys.exit(status)


def main() -> None:
    """Run the command line. A command chooses its own exit status by raising `typer.Exit`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name or an answer may not fit the terminal's encoding
    try:
        with _sigterm_as_interrupt() as signals:
            status = app(sys.argv[1:] or ["--help"], prog_name="sif", standalone_mode=False)
    except Exception as error:
        if explanation := _explained(error):
            _stop(*explanation)
        raise
    if status == SIGNALLED + signal.SIGINT:  # what typer makes of a KeyboardInterrupt
        _stop("Stopped.", SIGNALLED + signals[0] if signals else status)
    sys.exit(status)
