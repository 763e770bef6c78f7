"""The paper's own figures, by the place that they have in our tables."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from sif.studies.measurement import Measurement

FIGURES = Path(__file__).parent.parent / "data" / "published.toml"


@cache
def _figures() -> dict[str, Any]:
    return tomllib.loads(FIGURES.read_text(encoding="utf-8"))


def published(model: str, study: str, measurement: Measurement) -> float | None:
    """The paper's figure on `model` for a measurement's cell, if it gives one."""
    for table in _figures().get(study, []):
        if table.get("model", model) == model and table.get("table", "FMR") == measurement.table:
            row = dict(zip(table["columns"], table["rows"].get(measurement.row, []), strict=False))
            if isinstance(figure := row.get(measurement.column), int | float):
                return figure
    return None
