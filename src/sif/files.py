"""Files and folders that appear whole or not at all."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from sif.digests import sha256, short_digest
from sif.errors import InputError, SifError

LOCK = ".lock"
PARTIAL = ".partial-sif-"
FINISHED = "finished"  # in a scratch folder: all is written, and only has to be moved
# What systems put in a folder that its user would call empty.
SYSTEM_ENTRIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}

StrPath = str | os.PathLike[str]


def write_whole(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write through a rename, readable by the owner alone. `durable` also outlasts a power cut."""
    with _failing_as(path):
        target = _followed(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_partial_files(target.parent)
        try:
            _write_and_rename(target, data, durable)
        except FileNotFoundError:  # another process took the partial file for a leftover
            _write_and_rename(target, data, durable)


def _write_and_rename(path: Path, data: bytes, durable: bool) -> None:
    handle, partial = tempfile.mkstemp(dir=path.parent, prefix=PARTIAL)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(handle)
        Path(partial).replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        path.write_bytes(data)  # a file that is mounted into a container cannot be replaced
    finally:
        Path(partial).unlink(missing_ok=True)


@lru_cache(maxsize=1024)
def _clear_partial_files(folder: Path) -> None:
    """Remove what a killed process left. It is done once for a folder, since listing a large one is slow."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        with suppress(OSError):  # such as a scratch folder, which has a lock of its own
            leftover.unlink()


def check_writable(path: Path) -> None:
    """Fail now, before costly work, if `write_whole` could not write this file. Nothing is left behind."""
    with _failing_as(path):
        target = _followed(path)
        if target.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        tempfile.TemporaryFile(dir=_nearest_existing(target.parent), prefix=PARTIAL).close()


def check_new_folder(folder: Path, size: int = 0) -> None:
    """Fail now, before costly work, if `whole_folder` could not put `size` bytes there."""
    with _failing_as(folder), _scratch_for(folder) as scratch:
        free = shutil.disk_usage(scratch).free
    if free < size:
        raise SifError(
            f"{folder} needs {size / 1e9:.1f} GB, and its disk has {free / 1e9:.1f} GB free: "
            "make room, or choose another place."
        )


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill. If the block ends well, its files appear in `folder`, which must be missing or empty."""
    with _failing_as(folder), _scratch_for(folder) as scratch:
        partial = scratch / "unfinished"
        partial.mkdir()
        yield partial
        partial.rename(scratch / FINISHED)
        _move_into_place(scratch / FINISHED, _followed(folder))


@contextmanager
def _scratch_for(folder: Path) -> Iterator[Path]:
    """An empty hidden folder on the same disk. Its name is fixed, so that a rerun finds what a kill left."""
    target = _followed(folder)
    name = PARTIAL + short_digest(target.name)
    inside = target / name
    beside = target.parent / name
    for leftover in filter(Path.is_dir, (inside, beside)):
        with _held_scratch(leftover, folder):
            if (leftover / FINISHED).exists():
                _move_into_place(leftover / FINISHED, target)
    if target.is_file() or visible_entries(target):
        raise InputError(f"{folder} is not empty, and is never overwritten: choose another --out.")
    # A folder that exists is filled, not replaced: it may be a mount point or a shell's working folder.
    scratch = inside if target.is_dir() else beside
    with _held_scratch(scratch, folder):
        yield scratch


@contextmanager
def _held_scratch(scratch: Path, folder: Path) -> Iterator[None]:
    """Hold a scratch folder, then remove it, unless it has finished work that could not be moved."""
    is_ours = False
    try:
        with locked(scratch, f"Another sif is writing {folder}: wait for it to end."):
            is_ours = True
            yield
    finally:
        if is_ours and not (scratch / FINISHED).exists():
            shutil.rmtree(scratch, ignore_errors=True)


def _move_into_place(finished: Path, target: Path) -> None:
    if not target.exists():
        finished.rename(target)
        return
    entries = sorted(finished.iterdir())
    if target.is_file() or any((target / entry.name).exists() for entry in entries):
        raise InputError(f"{target} was taken meanwhile, and is never overwritten: move the result from {finished}.")
    for entry in entries:
        entry.rename(target / entry.name)
    finished.rmdir()


def _followed(path: Path) -> Path:
    """Where a path leads, through links that may dangle."""
    return Path(os.path.realpath(path))


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


@contextmanager
def _failing_as(path: Path) -> Iterator[None]:
    """Let a failure of the file system name `path`, in place of a scratch file or nothing."""
    try:
        yield
    except Exception as error:
        cause = system_error_in(error)
        if cause is None:
            raise
        raise OSError(cause.errno, cause.strerror, os.fspath(path)) from error


def system_error_in(error: BaseException) -> OSError | None:
    """The operating system's error behind this one, if a library has wrapped one."""
    if isinstance(error, SifError):
        return None
    if isinstance(error, OSError) and error.errno:
        return error
    if quoted := re.search(r"\(os error (\d+)\)|Os \{ code: (\d+)", str(error)):  # safetensors and tokenizers
        code = int(quoted[1] or quoted[2])
        return OSError(code, os.strerror(code), None, code)  # Windows reads the code from the last argument
    return system_error_in(error.__cause__) if error.__cause__ else None


def is_disk_full(error: BaseException) -> bool:
    """Whether this error comes from a full disk, a quota or a limit on a file's size."""
    cause = system_error_in(error)
    return cause is not None and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_bytes(path: Path, limit: int = 1 << 30) -> bytes:
    """A file's contents, if it has at most `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit:,} bytes: check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path, or restore the file.") from None


def read_text(path: Path, limit: int, remedy: str = "save it as UTF-8") -> str:
    """A UTF-8 file's text. `remedy` ends the message about any other file."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line}): {remedy}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line} has a NUL byte): {remedy}.")
    return text


def damaged(path: Path, why: str) -> InputError:
    """The error for a stored file that is not as sif wrote it."""
    return InputError(f"{path} is damaged ({why}): restore it from a backup.")


def read_checked(path: Path, digest: str) -> bytes:
    """A stored file's contents, which must have this SHA-256."""
    data = read_bytes(path)
    if sha256(data) != digest:
        raise damaged(path, "it has changed since it was stored")
    return data


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, less locks, partial writes and what desktops and file systems leave."""
    return sorted(path for path in folder.glob("[!.]*") if path.name not in SYSTEM_ENTRIES)


@contextmanager
def locked(folder: Path, busy: str) -> Iterator[None]:
    """Hold a folder for one process, or refuse with the message `busy`. The system lets go when that process dies."""
    from filelock import FileLock, Timeout  # slow to import, and only writers need it

    folder = _followed(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(busy) from None
    try:
        with held:
            yield
    finally:
        if is_new and {path.name for path in folder.iterdir()} <= {LOCK}:  # a refused job leaves nothing behind
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()
