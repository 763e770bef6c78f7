"""From a model's name to its files. Nothing here needs torch or transformers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, LocalEntryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from sif.errors import InputError, first_line
from sif.files import read_text

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "README.md")
MAX_JSON_BYTES = 256 << 20

# In the order that transformers prefers them. Repositories often hold the same weights in several formats.
MODEL_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class HubName:
    """`OWNER/REPOSITORY[/SUB/FOLDER][@REVISION]`."""

    repository: str
    subfolder: str
    revision: str | None

    @classmethod
    def parse(cls, name: str) -> "HubName":
        """All that follows the @ is the revision, which may hold slashes."""
        path, _, revision = name.partition("@")
        parts = path.split("/")
        return cls("/".join(parts[:2]), "/".join(parts[2:]).strip("/"), revision or None)


@dataclass(frozen=True)
class ModelFiles:
    """A model's folder on this machine. For a hub model it is in the hub's cache, and holds what was asked for."""

    name: str
    folder: Path
    revision: str | None  # the hub's commit; None for a folder

    def has(self, file: str) -> bool:
        """Whether the folder holds this file."""
        return (self.folder / file).exists()

    def read_json(self, file: str) -> dict[str, Any]:
        """The object in one of the model's files, or an empty one if there is no such file."""
        if not self.has(file):
            return {}
        try:
            return dict(json.loads(read_text(self.folder / file, MAX_JSON_BYTES)))
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} of {self.name} is damaged ({first_line(error)}): get it again.") from None

    @property
    def weights(self) -> list[Path]:
        """The files of the whole model's weights, an adapter's aside."""
        for file in _model_weights(self):
            if self.has(file):
                return [self.folder / file]
            if shards := _shards(self, file):
                return [self.folder / shard for shard in shards]
        return []

    @property
    def size(self) -> int:
        """Of those files, in bytes."""
        return sum(path.stat().st_size for path in self.weights)

    @property
    def adapter_weights(self) -> Path | None:
        """The file of an adapter's weights, if there is one."""
        return next((self.folder / file for file in ADAPTER_WEIGHTS if self.has(file)), None)

    @property
    def adapter_base(self) -> str | None:
        """The name of the model that this adapter is loaded on. None for a whole model.

        As in transformers, an adapter beside a whole model goes on that model in a folder, but on its base on the hub.
        """
        if not self.has(ADAPTER_CONFIG) or (self.weights and not self.revision):
            return None
        settings = self.read_json(ADAPTER_CONFIG)
        base = settings.get("base_model_name_or_path")
        if not (base and isinstance(base, str)):
            raise InputError(
                f"{self.name} is an adapter that names no base: set base_model_name_or_path in its {ADAPTER_CONFIG}."
            )
        revision = settings.get("revision")
        return f"{base}@{revision}" if revision and not Path(base).is_dir() else base


def locate(name: str, *, weights: bool = False) -> ModelFiles:
    """The files of a folder, or of a hub model, whose settings and card are downloaded, and its weights if asked."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return ModelFiles(name, folder, None)
    if folder.is_file():
        raise InputError(f"{name} is a file: name the model's folder.")
    if name.startswith((".", "~")) or folder.is_absolute():
        raise InputError(f"{name} is not a folder: name a hub id or a model's folder.")
    with _no_progress_bars():  # a name is looked up several times in one command
        files = download(name, SMALL_FILES)
    if weights:
        _download_weights(files)
    return files


def base_of(adapter: ModelFiles, *, weights: bool = False) -> ModelFiles:
    """The whole model under an adapter. A whole model is its own base."""
    if (name := adapter.adapter_base) is None:
        return adapter
    remedy = f"set base_model_name_or_path in its {ADAPTER_CONFIG} to the hub id or folder of a whole model"
    try:
        base = locate(name, weights=weights)
    except InputError as error:
        raise InputError(f"{adapter.name} is an adapter, and its base is missing. {error} Or {remedy}.") from None
    if base.adapter_base is not None:
        raise InputError(f"{adapter.name} is an adapter on another adapter: merge that one, and {remedy}.")
    return base


def download(name: str, patterns: Sequence[str], commit: str | None = None) -> ModelFiles:
    """Fetch the files of a hub model that match these glob patterns. Its own sub-folders are left out."""
    hub = HubName.parse(name)
    prefix = f"{hub.subfolder}/" if hub.subfolder else ""
    try:
        snapshot = _snapshot(hub.repository, commit or hub.revision, prefix, patterns)
    except GatedRepoError:
        raise InputError(f"{name} is gated: accept its terms on its hub page, then run `hf auth login`.") from None
    except RevisionNotFoundError:
        raise InputError(f"{hub.repository} has no revision {hub.revision}: name a branch, tag or commit.") from None
    except (OSError, HFValidationError) as error:
        if getattr(error, "errno", None):  # the disk is at fault, not the name
            raise
        raise InputError(f"Cannot load {name} ({first_line(error)}): name a hub id or a model's folder.") from None
    if prefix and not (snapshot / prefix).is_dir():
        raise InputError(f"{hub.repository} has no model in a folder {hub.subfolder}: check the name.")
    return ModelFiles(name, snapshot / prefix, snapshot.name)


def _snapshot(repository: str, revision: str | None, prefix: str, patterns: Sequence[str]) -> Path:
    wanted = [escape(prefix) + pattern for pattern in patterns]
    nested = escape(prefix) + "*/*"
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted, ignore_patterns=nested))
    except LocalEntryNotFoundError:
        # Offline, a model that another program cached may lack only files that loading does not need, like its card.
        for file in (CONFIG, ADAPTER_CONFIG):
            cached = try_to_load_from_cache(repository, prefix + file, revision=revision)
            if isinstance(cached, str):
                return Path(cached).parents[prefix.count("/")]
        raise


def _download_weights(files: ModelFiles) -> None:
    for file in ADAPTER_WEIGHTS if files.has(ADAPTER_CONFIG) else _model_weights(files):
        wanted = _shards(files, file) or [file]
        if missing := [escape(each) for each in wanted if not files.has(each)]:
            download(files.name, missing, files.revision)
        if all(map(files.has, wanted)):
            return


def _model_weights(files: ModelFiles) -> Sequence[str]:
    """The files to look for. A configuration may name its own."""
    named = files.read_json(CONFIG).get("transformers_weights")
    return [str(named).removesuffix(".index.json")] if named else MODEL_WEIGHTS


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    if are_progress_bars_disabled():
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()


def _shards(files: ModelFiles, file: str) -> list[str]:
    shard_of = files.read_json(f"{file}.index.json").get("weight_map")
    return sorted(set(map(str, shard_of.values()))) if isinstance(shard_of, dict) else []
