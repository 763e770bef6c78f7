"""A table of suspects, as a spreadsheet saves it."""

import os
from dataclasses import dataclass
from pathlib import Path

from sif.errors import InputError
from sif.inputs.tables import read_table

MAX_SUSPECTS = 10_000


@dataclass(frozen=True)
class ListedSuspect:
    """One row. An empty cell is None."""

    name: str  # a hub id, a path or a URL
    model: str | None
    api_key_env: str | None


def read_suspects(path: Path) -> list[ListedSuspect]:
    """The columns are `suspect`, and optionally `model` and `api_key_env`. Paths are relative to the table."""
    suspects: list[ListedSuspect] = []
    places: dict[tuple[str, str | None], str] = {}
    for row in read_table(path, ["suspect"], ["model", "api_key_env"]):
        name, model, variable = (row.cells[column].strip() for column in ("suspect", "model", "api_key_env"))
        if not name:
            raise InputError(f"{path}, {row.place}, names no suspect: fill it in, or delete it.")
        if len(suspects) == MAX_SUSPECTS:
            raise InputError(f"{path} has over {MAX_SUSPECTS:,} suspects: split it.")
        first = places.setdefault((name.rstrip("/"), model or None), row.place)
        if first != row.place:
            raise InputError(f"{path}, {row.place}, repeats the suspect of {first}: keep one.")
        suspects.append(ListedSuspect(_anchored(name, path.parent), model or None, variable or None))
    if not suspects:
        raise InputError(f"{path} holds no suspect: add a row for each.")
    return suspects


def _anchored(name: str, folder: Path) -> str:
    """A name that is a path beside the table, as that path. It may end in a GGUF model's quantisation."""
    beside = folder / name.replace("\\", "/")
    is_path = "://" not in name and any(map(os.path.exists, [str(beside), str(beside).rpartition(":")[0]]))
    return str(beside.absolute()) if is_path else name
