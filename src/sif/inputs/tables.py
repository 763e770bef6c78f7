"""Rows of a CSV file as spreadsheets save it, or of a JSON Lines file."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sif.errors import InputError
from sif.files import read_text

MAX_TABLE_BYTES = 1_000_000_000
TITLE_ROWS = 50


class Row(NamedTuple):
    place: str  # such as "row 3", for messages
    cells: dict[str, str]  # by lower-case column name; those asked for are all there


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    text = read_text(path, MAX_TABLE_BYTES, "save it as 'CSV UTF-8'")
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return (_json_rows if is_json else _csv_rows)(path, text, required, optional)


def _csv_rows(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    delimiter, header_row, columns = _header(path, text, required)
    lines, number = io.StringIO(text, newline=""), header_row
    for _ in zip(range(header_row), csv.reader(lines, delimiter=delimiter), strict=False):
        pass
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, strict=True), header_row + 1):
            if "".join(cells[len(columns) :]).strip():
                raise InputError(f"{path}, row {number}, has more cells than the header: put text in double quotes.")
            if "".join(cells).strip():
                yield Row(
                    f"row {number}", dict.fromkeys([*required, *optional], "") | dict(zip(columns, cells, strict=False))
                )
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}, cannot be read ({error}): check its double quotes.") from None


def _header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's row number, and its names: the first row that has every required one."""
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text[: csv.field_size_limit()], newline=""), delimiter=delimiter)
        for number, cells in zip(range(1, TITLE_ROWS + 1), rows, strict=False):
            names = [cell.strip().lower() for cell in cells]
            if set(required) <= set(names):
                if twice := [name for name in required if names.count(name) > 1]:
                    raise InputError(f"{path}, row {number}, has two {twice[0]} columns: keep one.")
                while not names[-1]:
                    names.pop()
                return delimiter, number, names
    raise InputError(f"{path} has no header with the columns {', '.join(required)}: add it as the first row.")


def _json_rows(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            cells = {name: _cell(record[name]) for name in required} | {
                name: _cell(record.get(name)) for name in optional
            }
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(
                f"{path}, line {number}, is not a JSON object with text for {', '.join(required)}: put one on a line."
            ) from None
        yield Row(f"line {number}", cells)


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        raise TypeError
    return "" if value is None else str(value).encode(errors="replace").decode()  # JSON can spell half a surrogate pair
