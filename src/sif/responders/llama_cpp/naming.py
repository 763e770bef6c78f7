"""Which of the files in a folder or a repository make up one model, by llama.cpp's naming conventions."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from sif.errors import InputError

SUFFIX = ".gguf"
SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.I)
QUANTISATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[a-z0-9]{1,3})*|BF16|FP?16|FP?32|MXFP4)(?![a-z0-9])", re.I
)
PROJECTOR = re.compile("mmproj|projector", re.I)
PROJECTOR_PRECISIONS = ("F16", "FP16", "BF16", "F32", "FP32", "Q8_0")  # the usual first


def model_files(paths: Sequence[str]) -> list[str]:
    """The first file of each language model."""
    names = {path: PurePosixPath(path).name.lower() for path in paths}
    return sorted(
        path
        for path, name in names.items()
        if name.endswith(SUFFIX)
        and not PROJECTOR.search(name)
        and not name.startswith((".", "imatrix"))
        and shards_of(path)[0] == path
    )


def shards_of(path: str) -> list[str]:
    """All the files of a split model, in order."""
    shard = SHARD.search(path)
    if not shard:
        return [path]
    count = max(1, int(shard[2]))
    return [SHARD.sub(f"-{number:05}-of-{shard[2]}", path) for number in range(1, count + 1)]


def quantisation_of(path: str) -> str:
    """Such as Q4_K_M, or empty if the name does not say."""
    found = QUANTISATION.findall(path)
    return found[-1].upper() if found else ""


def choose_model(paths: Sequence[str], quantisation: str, place: str) -> str:
    """The one model with this quantisation or, if none is asked for, the only model."""
    models = model_files(paths)
    if not models:
        raise InputError(f"{place} holds no GGUF language model: name a .gguf file, or the place that holds one.")
    chosen = [path for path in models if quantisation.upper() in ("", quantisation_of(path))]
    if len(chosen) == 1:
        return chosen[0]
    labels = [quantisation_of(path) for path in models]
    if all(labels) and len(set(labels)) == len(labels):
        raise InputError(f"{place} holds {', '.join(labels)}: choose one, as in {place}:{labels[-1]}.")
    raise InputError(f"{place} holds {', '.join(models)}: name one, as in {place.rstrip('/')}/{models[-1]}.")


def choose_projector(paths: Sequence[str], model: str) -> str | None:
    """The model's vision tower and connector: beside it, or in the nearest folder above that has one."""
    for folder in PurePosixPath(model).parents:
        beside = [path for path in paths if PurePosixPath(path).parent == folder]
        if projectors := list(filter(_is_projector, beside)):
            return min(_projectors_of(model, projectors, model_files(beside)), key=_precision_rank)
    return None


def _is_projector(path: str) -> bool:
    name = PurePosixPath(path).name
    return name.lower().endswith(SUFFIX) and not name.startswith(".") and bool(PROJECTOR.search(name))


def _projectors_of(model: str, projectors: list[str], models: list[str]) -> list[str]:
    """Another model's projector may load without an error, and would make a copy look innocent."""
    own = [path for path in projectors if _family(path) == _family(model)]
    if own:
        return own
    other_models = set(map(_family, models)) - {_family(model)}
    families = set(map(_family, projectors))
    if len(families) == 1 and not families & other_models:
        return projectors
    raise InputError(
        f"It is unclear which projector belongs to {model} ({', '.join(projectors)}): "
        "put the model and its projector in a folder of their own."
    )


def _family(path: str) -> str:
    """A file's name, less all that tells a model's files apart."""
    name = SHARD.sub("", PurePosixPath(path).name).lower().removesuffix(SUFFIX)
    name = PROJECTOR.sub("", QUANTISATION.sub("", name))
    return "".join(filter(str.isalnum, name))


def _precision_rank(path: str) -> tuple[int, str]:
    label = quantisation_of(path)
    known = label in PROJECTOR_PRECISIONS
    return (PROJECTOR_PRECISIONS.index(label) if known else len(PROJECTOR_PRECISIONS)), path
