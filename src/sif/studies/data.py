"""A study's data as plain files, known by their content. A `datasets` source is written out once."""

import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field

from sif.digests import short_digest
from sif.errors import InputError, first_line
from sif.files import is_disk_full, whole_folder
from sif.inputs.photos import file_digest, find_photos, image_beside
from sif.inputs.tables import read_table
from sif.settings import Settings

TABLE = "rows.jsonl"


class Dataset(Settings):
    """Rows to fetch with the `datasets` library, and the names of their columns."""

    dataset: str
    config: str | None = None
    split: str = "train"
    image: str = "image"
    question: str = "question"
    answer: str = "answer"
    limit: int | None = Field(None, ge=1)


Data = Path | Dataset


def as_files(data: Data, store: Path, columns: tuple[str, ...] = ()) -> Path:
    """A folder of photos or, with `columns` besides the image, a table."""
    if isinstance(data, Path):
        return data.resolve()
    local_files = _digests(Path(data.dataset).rglob("[!.]*"))  # none for a hub's
    folder = store / short_digest([data.model_dump(), columns, local_files])
    if not folder.exists():
        with whole_folder(folder) as partial:
            _write_out(data, columns, partial)
    return folder / TABLE if columns else folder


def photos_digest(folder: Path) -> str:
    """It changes with a folder's photos, and not with their names."""
    return short_digest(sorted(photo.digest for photo in find_photos(folder)))


def table_digest(table: Path) -> str:
    """It changes with a table, and with the images that it names."""
    images = {image_beside(table, row.cells["image"]) for row in read_table(table, ["image"])}
    return short_digest([file_digest(table), _digests(images)])


def _digests(paths: Iterable[Path]) -> list[str]:
    return [file_digest(path) for path in sorted(paths) if path.is_file()]


def _write_out(data: Dataset, columns: tuple[str, ...], folder: Path) -> None:
    from datasets import load_dataset

    try:
        with (folder / TABLE).open("w") as table:
            rows = load_dataset(data.dataset, data.config, split=data.split, streaming=True)
            for number, row in enumerate(islice(rows, data.limit)):
                cells = {column: _first(row[getattr(data, column)]) for column in columns}
                _first(row[data.image]).convert("RGB").save(folder / f"{number}.jpg", quality=95)
                table.write(json.dumps({"image": f"{number}.jpg", **cells}) + "\n")
    except KeyError as error:
        raise InputError(f"{data.dataset} has no column {error}: name its columns in the plan.") from None
    except (OSError, ValueError, AttributeError, IndexError) as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"Cannot read the data set {data.dataset} ({first_line(error)}): check it in the plan."
        ) from None


def _first(cell: Any) -> Any:
    """A cell may list several answers or images."""
    return cell[0] if isinstance(cell, list) else cell
