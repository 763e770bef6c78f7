"""The cells of an Excel workbook as text. A small file can unpack hugely, so every size is bounded."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.read_only import EmptyCell
from openpyxl.utils.escape import unescape

from sif.errors import InputError, first_line
from sif.files import read_bytes

MAX_UNPACKED_BYTES = 250_000_000  # and characters in a sheet's cells, which can all point to one long text
MAX_PACKING = 100  # the unpacked size over the file's; real workbooks stay under 30
ALWAYS_SAFE_BYTES = 10_000_000
MAX_SHEETS = 256
MAX_ROWS = 1_048_576  # Excel's own limit
MAX_COLUMNS = 256  # later ones are not read
MAX_CELL_CHARACTERS = 131_072  # as in a CSV file


class Workbook:
    """An .xlsx file, read a row at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = read_bytes(path, MAX_UNPACKED_BYTES)
        with self._reading():
            self._check_unpacked_size()
            self._as_typed = self._load(computed=False)
        sheets = self._as_typed.worksheets
        if len(sheets) > MAX_SHEETS:
            raise self._too_large(f"has over {MAX_SHEETS} sheets")
        self.sheet_names: list[str] = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]

    def rows(self, sheet: str) -> Iterator[list[str]]:
        """Each row from the first, as a CSV file of the sheet would hold it."""
        cells = self._cells(sheet)
        characters = 0
        for number in range(1, MAX_ROWS + 2):
            with self._reading():
                row = next(cells, None)
                if row is None:
                    return
                texts = [_as_text(cell) for cell in row]
            if any(len(text) > MAX_CELL_CHARACTERS for text in texts):
                raise self._too_large(f"has a cell of over {MAX_CELL_CHARACTERS:,} characters in row {number}")
            characters += sum(map(len, texts))
            if characters > MAX_UNPACKED_BYTES:
                raise self._too_large(f"holds over {MAX_UNPACKED_BYTES:,} characters")
            yield texts
        raise self._too_large(f"has over {MAX_ROWS:,} rows")

    def _cells(self, sheet: str) -> Iterator[list[Any]]:
        """A formula gives its stored result. Without one it is text that a script wrote, and which begins with `=`."""
        results: Iterator[tuple[Any, ...]] | None = None  # openpyxl reads them apart, so that waits for a formula
        for index, row in enumerate(_padded_rows(self._as_typed[sheet])):
            is_empty = set(map(type, row)) <= {EmptyCell}
            cells = [] if is_empty else list(row)
            if results is None and any(cell.data_type == "f" for cell in cells):
                results = islice(_padded_rows(self._load(computed=True)[sheet]), index, None)
            if results is not None:
                pairs = zip(cells, next(results), strict=False)
                cells = [cell if result.value is None and result.data_type == "n" else result for cell, result in pairs]
            while cells and cells[-1].value is None:
                cells.pop()
            yield cells

    def _load(self, computed: bool) -> Any:
        return load_workbook(io.BytesIO(self._data), read_only=True, data_only=computed, keep_links=False)

    def _check_unpacked_size(self) -> None:
        with zipfile.ZipFile(io.BytesIO(self._data)) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())  # zipfile never unpacks more than is stated
        if unpacked > min(MAX_UNPACKED_BYTES, max(ALWAYS_SAFE_BYTES, MAX_PACKING * len(self._data))):
            raise self._too_large(f"unpacks to {unpacked:,} bytes")

    def _too_large(self, why: str) -> InputError:
        return InputError(f"{self.path} {why}, which is too much: check it, or save it as 'CSV UTF-8'.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl drops
                yield
        except InputError:
            raise
        except Exception as error:  # openpyxl has no one error for a bad file
            raise InputError(
                f"{self.path} cannot be read as a workbook ({first_line(error)}): "
                "save it again without a password, as .xlsx or 'CSV UTF-8'."
            ) from error


def _padded_rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too small a size, which would hide rows
    rows: Iterator[tuple[Any, ...]] = sheet.iter_rows(max_col=MAX_COLUMNS)
    return rows


def _as_text(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case bool() as truth:
            return str(truth).upper()
        case int() | float() as number:
            return f"{100 * number:.15g}%" if cell.number_format.endswith("%") else f"{number:.15g}"
        case datetime.datetime() as moment:
            return str(moment).removesuffix(" 00:00:00")
        case other:
            # Excel spells a carriage return as _x000D_, and could spell half a surrogate pair so.
            return str(unescape(str(other))).encode(errors="replace").decode()
