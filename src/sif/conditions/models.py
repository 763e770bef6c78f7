"""The local model of a condition, and how to know it by its content."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sif.changes import Change
from sif.conditions.parsing import Condition
from sif.digests import short_digest
from sif.responders.base import Responder

BATCH = 16


def load_model(
    condition: Condition, source: str, overrides: Mapping[str, Any] | None, seed: int, store: Path
) -> Responder:
    """A changed model is saved in `store` and loaded again, as a thief's would be. A copy that is there is reused."""
    from sif.local.modify import save_changed
    from sif.local.responder import LocalResponder
    from sif.local.vlm import VLM

    name = condition.model or source
    made_from = model_digest(name) if condition.changes else ""
    for change in map(Change.parse, condition.changes):
        made_from = short_digest([made_from, change.kind, change.layers, change.amount, seed])
        copy = store / f"{change.kind}-{made_from}"
        if not copy.exists():
            save_changed(name, change, copy, seed)
        name = str(copy)
    return LocalResponder(VLM.load(name, None if condition.shipped else overrides), BATCH)


def weights_reached(condition: Condition, source: str) -> dict[str, float]:
    """For each change, the share of the model's weights that lie in the matrices that it alters."""
    if not condition.changes:
        return {}
    from sif.local.modify import share_reached

    return {change: share_reached(condition.model or source, Change.parse(change)) for change in condition.changes}


def model_digest(name: str) -> str:
    """It changes with anything that shapes a model's answers: weights, settings, template, or an adapter's base."""
    from sif.local.hub import base_of, locate

    files = locate(name)
    own = [name, files.revision] if files.revision else files_digest(files.folder)
    return short_digest([own, model_digest(base_of(files).name) if files.adapter_base else None])


def files_digest(path: Path) -> str:
    """Of a file, or of the files directly in a folder."""
    digests = {}
    for each in path.glob("[!.]*") if path.is_dir() else [path]:
        if each.is_file():
            with each.open("rb") as file:
                digests[each.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return short_digest(digests)
