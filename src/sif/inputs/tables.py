"""The rows of a table as users save it: CSV, an Excel workbook, or JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sif.errors import InputError, first_line
from sif.files import read_text

MAX_TABLE_BYTES = 1_000_000_000
TITLE_ROWS = 50  # the header is among them
DELIMITERS = ",;\t"
WORD_BREAKS = re.compile(r"[\s_-]")
FENCE = "```"  # it ends a table that was copied from a chat page
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")


class Row(NamedTuple):
    """One row that is not empty."""

    place: str  # such as "row 3", for messages
    cells: dict[str, str]  # by lower-case column name; those asked for are all there


class Header(NamedTuple):
    """The row that names the columns."""

    number: int
    names: list[str]

    def row(self, number: int, cells: Sequence[str], wanted: Sequence[str]) -> Row:
        """These cells by name. A wanted column that is missing is empty."""
        named = dict(zip(self.names, map(_tidy, cells), strict=False))
        return Row(f"row {number}", dict.fromkeys(wanted, "") | named)


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """The rows below the first one that names every `required` column. The file's suffix says what kind it is."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path} is a kind of spreadsheet that sif cannot read: save it as .xlsx or 'CSV UTF-8'.")
    if suffix in WORKBOOK_SUFFIXES:
        return _workbook_rows(path, required, optional)
    if suffix in JSON_SUFFIXES:
        return _json_rows(path, read_text(path, MAX_TABLE_BYTES), required, optional)
    return _csv_rows(path, read_text(path, MAX_TABLE_BYTES, "save it as 'CSV UTF-8'"), required, optional)


def _find_header(
    path: Path, rows: Iterable[Sequence[str]], required: Sequence[str], optional: Sequence[str]
) -> Header | None:
    for number, cells in enumerate(islice(rows, TITLE_ROWS), 1):
        names = [_column_name(cell, [*required, *optional]) for cell in cells]
        if set(required) <= set(names):
            if twice := [name for name in (*required, *optional) if names.count(name) > 1]:
                raise InputError(f"{path}, row {number}, has two {twice[0]} columns: keep one.")
            while not names[-1]:
                names.pop()
            return Header(number, names)
    return None


def _tidy(text: str) -> str:
    """Without what pasting and typing add unseen: spaces around it, and no-break spaces within."""
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def _column_name(text: str, wanted: Sequence[str]) -> str:
    """In lower case. "API key env" and "apiKeyEnv" are spellings of a wanted `api_key_env`."""
    name = _tidy(text).lower()
    letters = WORD_BREAKS.sub("", name)
    return next((each for each in wanted if WORD_BREAKS.sub("", each) == letters), name)


def _no_header(path: Path, required: Sequence[str]) -> InputError:
    return InputError(f"{path} has no header with the columns {', '.join(required)}: add it as the first row.")


def _has_text(cells: Sequence[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _workbook_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    from sif.inputs.workbooks import Workbook  # openpyxl is slow to import

    workbook = Workbook(path)
    headers = {name: _find_header(path, workbook.rows(name), required, optional) for name in workbook.sheet_names}
    tables = [(name, header) for name, header in headers.items() if header]
    if not tables:
        raise _no_header(path, required)
    if len(tables) > 1:
        raise InputError(f"{path} has such a table in both {tables[0][0]!r} and {tables[1][0]!r}: keep one sheet.")
    sheet, header = tables[0]
    for number, cells in enumerate(workbook.rows(sheet), 1):
        if number > header.number and _has_text(cells[: len(header.names)]):
            yield header.row(number, cells, [*required, *optional])


def _csv_rows(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    delimiter, header = _csv_header(path, text, required, optional)
    lines = io.StringIO(text, newline="")
    lenient = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)  # a title need not be strict CSV
    list(islice(lenient, header.number))
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header.number
    try:
        for number, cells in enumerate(rows, header.number + 1):
            if _has_text(cells[len(header.names) :]):
                raise InputError(f"{path}, row {number}, has more cells than the header: put text in double quotes.")
            if _has_text(cells) and cells != [FENCE]:
                yield header.row(number, cells, [*required, *optional])
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}, cannot be read ({error}): check its double quotes.") from None


def _csv_header(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> tuple[str, Header]:
    """The delimiter under which there is a header, and that header."""
    start = text[: csv.field_size_limit()]
    found = {}
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=True)
        if header := _find_header(path, rows, required, optional):
            found[delimiter] = header
    if not found:
        raise _no_header(path, required)
    return max(found.items(), key=lambda item: len(item[1].names))  # one column is found under any delimiter


def _json_rows(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    for place, item in _json_items(path, text):
        try:
            record = {_column_name(name, [*required, *optional]): value for name, value in item.items()}
            cells = {name: _json_cell(record[name]) for name in required}
            cells |= {name: _json_cell(record.get(name)) for name in optional}
        except (LookupError, TypeError, AttributeError):
            raise InputError(
                f"{path}, {place}, is not a JSON object with text for {', '.join(required)}: correct it."
            ) from None
        yield Row(place, cells)


def _json_items(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The items of one list, or else one value a line, each with its place."""
    place = "the list"
    try:
        if text.lstrip().startswith("["):
            yield from ((f"item {number}", item) for number, item in enumerate(json.loads(text), 1))
            return
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            place = f"line {number}"
            if line.strip():
                yield place, json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}, {place}, is not JSON ({first_line(error)}): put one object on each line, or all in one list."
        ) from None


def _json_cell(value: object) -> str:
    if isinstance(value, list | dict):
        raise TypeError
    text = "" if value is None else str(value)
    return _tidy(text.encode(errors="replace").decode())  # JSON can spell half a surrogate pair
