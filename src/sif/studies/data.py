"""A study's data as plain files. A `datasets` source is written out once."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

from sif.digests import short_digest
from sif.errors import InputError, first_line
from sif.files import whole_folder
from sif.studies.plan import Data, Dataset

TABLE = "rows.jsonl"


def as_files(data: Data, store: Path, columns: tuple[str, ...] = ()) -> Path:
    """A folder of photos or, with `columns` besides the image, a table."""
    if isinstance(data, Path):
        return data.resolve()
    folder = store / short_digest([data.model_dump(), columns])
    if not folder.exists():
        with whole_folder(folder) as partial:
            _write_out(data, columns, partial)
    return folder / TABLE if columns else folder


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
        raise InputError(
            f"Cannot read the data set {data.dataset} ({first_line(error)}): check it in the plan."
        ) from None


def _first(cell: Any) -> Any:
    """A cell may list several answers or images."""
    return cell[0] if isinstance(cell, list) else cell
