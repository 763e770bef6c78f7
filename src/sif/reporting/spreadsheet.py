"""A table for a spreadsheet, in which a suspect's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from sif.reporting.text import harmless

# A spreadsheet may split a line at semicolons, so a formula can also start after one.
FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")


def as_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    """The rows under a header of their keys, with the mark by which Excel knows UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return FORMULA_START.sub(r"\1'", harmless(" ".join(cell.split())))
