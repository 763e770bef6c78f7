"""Files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sif.digests import sha256
from sif.errors import InputError

LOCK = ".lock"
PARTIAL = ".partial-"

StrPath = str | os.PathLike[str]


def write_whole(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write through a rename, readable by the owner alone. `durable` also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, partial = tempfile.mkstemp(dir=path.parent, prefix=PARTIAL)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(handle)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes this one's place if the block ends well."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder.parent) as scratch:
        (partial := Path(scratch) / "folder").mkdir()
        yield partial
        partial.replace(folder)


def read_bytes(path: Path, limit: int = 1 << 30) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit:,} bytes: check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path, or restore the file.") from None


def read_text(path: Path, limit: int, remedy: str = "save it as UTF-8") -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line}): {remedy}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: {remedy}.")
    return text


def damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is damaged ({why}): restore it from a backup.")


def read_checked(path: Path, digest: str) -> bytes:
    data = read_bytes(path)
    if sha256(data) != digest:
        raise damaged(path, "it has changed since it was stored")
    return data


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, less locks, partial writes and the hidden files that desktops leave."""
    return sorted(folder.glob("[!.]*"))


@contextmanager
def locked(folder: Path, busy: str) -> Iterator[None]:
    """Hold a folder for one process. The system lets go when that process dies."""
    from filelock import FileLock, Timeout  # slow to import, and only writers need it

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
