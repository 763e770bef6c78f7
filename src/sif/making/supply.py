"""How many more triggers a set is to get, and from which photos."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from sif.errors import InputError
from sif.files import StrPath
from sif.inputs.copies import unused_photos
from sif.inputs.photos import Photo, no_usable_photo
from sif.recipes import Recipe
from sif.store.sets import FingerprintSet

DEFAULT_COUNT = 200


def supply(
    recipe: Recipe, folder: StrPath | None, stored: FingerprintSet | None, seed: int, count: int | None
) -> tuple[Iterator[Photo], int]:
    """The photos that are not triggers yet, and how many more triggers to make."""
    triggers = stored.triggers if stored else []
    if recipe.most_triggers is not None:
        if (count or 0) > recipe.most_triggers:
            raise InputError(
                f"There are {recipe.most_triggers} questions, fewer than --count {count}: give more with --pairs."
            )
        return iter([]), max(0, (count or recipe.most_triggers) - len(triggers))

    if folder is None:
        raise InputError("This recipe makes triggers from photos: name a folder of them after MODEL.")
    made = {stored.path(trigger.index, "png"): trigger.photo_digest for trigger in triggers} if stored else {}
    usable = unused_photos(Path(folder), made, seed)
    wanted = max(0, (count or DEFAULT_COUNT) - len(triggers))
    checked = list(islice(usable, max(wanted, DEFAULT_COUNT) if wanted else 0))
    available = len(triggers) + len(checked)
    if not available:
        raise no_usable_photo(Path(folder))
    if available < (count or 1):
        raise InputError(
            f"{folder} has {available} usable photos, fewer than --count {count}: add photos, or lower it."
        )
    return chain(checked, usable), min(wanted, len(checked))
