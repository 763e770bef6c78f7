"""Finding a GGUF model and its projector, on this machine or on the hub."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from sif.digests import sha256
from sif.errors import InputError, first_line
from sif.files import StrPath
from sif.responders.llama_cpp.naming import (
    PROJECTOR,
    QUANTISATION,
    SUFFIX,
    choose_model,
    choose_projector,
    model_files,
    shards_of,
)

MAGIC = b"GGUF"
HUB_SECONDS = 15
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(/(?P<path>[^@]*))?(@(?P<revision>.+))?")
CHECKPOINT_FILE = re.compile(r"(model|pytorch_model|adapter_model)[^/]*\.(safetensors|bin)")


@dataclass(frozen=True)
class GgufFiles:
    """One model's files on this machine."""

    shards: list[Path]  # of the language model, in order
    projector: Path | None  # the vision tower and the connector
    revision: str | None = None  # on the hub

    def digest(self) -> str:
        """Of the files' content, whatever their names."""
        digests = []
        for path in filter(None, [*self.shards, self.projector]):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return sha256("".join(sorted(digests)).encode())


def is_gguf(name: StrPath) -> bool:
    """Whether this names GGUF files. A place that also holds an ordinary checkpoint means that checkpoint."""
    if "://" in os.fspath(name):
        return False
    place, quantisation = _split(name)
    path = Path(place).expanduser()
    if path.is_file():
        return path.suffix.lower() == SUFFIX or _has_magic(path)
    if path.is_dir():
        return bool(quantisation) or _holds_only_gguf(_listing(path))
    if quantisation or place.partition("@")[0].lower().endswith(SUFFIX):
        return True
    hub = HUB_NAME.fullmatch(place)
    if not hub or _is_cached_checkpoint(hub["repository"], hub["revision"]):
        return False
    try:
        paths, _ = _hub_listing(hub["repository"], hub["revision"])
    except InputError:
        return "gguf" in hub["repository"].lower()  # so that the right loader explains the failure
    return _holds_only_gguf(_within(paths, hub["path"]))


def find_gguf(name: StrPath) -> GgufFiles:
    """The files that a name means, downloaded if need be.

    A name is a file, a folder, or `ORG/REPOSITORY[/PATH][@REVISION]`. `:QUANTISATION` may follow.
    """
    place, quantisation = _split(name)
    path = Path(place).expanduser()
    hub = HUB_NAME.fullmatch(place)
    if path.exists():
        files = _local_files(path, quantisation, place)
    elif hub and not hub["repository"].lower().endswith(SUFFIX):
        files = _hub_files(hub, quantisation, place)
    else:
        raise InputError(f"There is no file or folder {place}: check the path.")
    for file in filter(None, [*files.shards, files.projector]):
        if not file.is_file():
            raise InputError(f"{file} is missing: download all the parts of the model.")
        if not _has_magic(file):
            raise InputError(f"{file} is not a GGUF file: download it again (with git, run `git lfs pull`).")
    return files


def _split(name: StrPath) -> tuple[str, str]:
    """The place, and the quantisation that follows a colon."""
    text = os.fspath(name)
    place, _, label = text.rpartition(":")
    if place and QUANTISATION.fullmatch(label) and not Path(text).exists():
        return place, label
    return text, ""


def _has_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _holds_only_gguf(paths: list[str]) -> bool:
    return bool(model_files(paths)) and not any(map(CHECKPOINT_FILE.fullmatch, paths))


def _listing(folder: Path) -> list[str]:
    """Large models keep each quantisation in a folder of its own."""
    paths = [*folder.glob("*"), *folder.glob("[!.]*/*")]
    return [path.relative_to(folder).as_posix() for path in paths]


def _within(paths: list[str], folder: str | None) -> list[str]:
    prefix = f"{folder.strip('/')}/" if folder else ""
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _local_files(path: Path, quantisation: str, place: str) -> GgufFiles:
    path = path.absolute()  # not resolved: in the hub's cache, only the links have names
    if path.is_dir():
        path /= choose_model(_listing(path), quantisation, place)
    _refuse_projector(path.name)
    has_own_folder = QUANTISATION.fullmatch(path.parent.name)
    root = path.parent.parent if has_own_folder else path.parent
    model = path.relative_to(root).as_posix()
    projector = choose_projector(_listing(root), model)
    return GgufFiles([root / shard for shard in shards_of(model)], root / projector if projector else None)


def _hub_files(hub: re.Match[str], quantisation: str, place: str) -> GgufFiles:
    from huggingface_hub import hf_hub_download

    repository = hub["repository"]
    paths, commit = _hub_listing(repository, hub["revision"])
    model = (hub["path"] or "").strip("/")
    if model not in paths:
        model = f"{model}/{choose_model(_within(paths, model), quantisation, place)}".lstrip("/")
    _refuse_projector(model.rpartition("/")[2])
    projector = choose_projector(paths, model)

    def download(path: str) -> Path:
        try:
            # By the revision as given, so that the cache can find it again offline.
            return Path(hf_hub_download(repository, path, revision=hub["revision"]))
        except Exception as error:  # noqa: BLE001 - the hub's client raises those of several HTTP libraries
            raise _unreachable(repository, error) from None

    return GgufFiles(list(map(download, shards_of(model))), download(projector) if projector else None, commit)


def _refuse_projector(name: str) -> None:
    if PROJECTOR.search(name):
        raise InputError(f"{name} is a projector: name the language model beside it, and the projector is found.")


def _is_cached_checkpoint(repository: str, revision: str | None) -> bool:
    snapshot = _cached_snapshot(repository, revision)
    return snapshot is not None and any(map(CHECKPOINT_FILE.fullmatch, _listing(snapshot)))


def _cached_snapshot(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, local_files_only=True, allow_patterns=[]))
    except (OSError, ValueError):
        return None


def _hub_listing(repository: str, revision: str | None) -> tuple[list[str], str | None]:
    """A repository's files and its commit. If the hub is out of reach, those in the cache."""
    from huggingface_hub import model_info

    try:
        info = model_info(repository, revision=revision, timeout=HUB_SECONDS)
    except Exception as error:  # noqa: BLE001 - the hub's client raises those of several HTTP libraries
        if snapshot := _cached_snapshot(repository, revision):
            return _listing(snapshot), snapshot.name
        raise _unreachable(repository, error) from None
    return [file.rfilename for file in info.siblings or []], info.sha


def _unreachable(repository: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot fetch {repository} ({first_line(error)}): check the name, and if it is gated or private, "
        "accept its terms and run `hf auth login`."
    )
