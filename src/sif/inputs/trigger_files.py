"""Pictures that sif wrote, for any set, found among photos. They are secrets, and never photos or cover."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

EXPORTED_NAME = re.compile(r"IMG_\d{4,5}_(?P<digest>[0-9a-f]{6})(?![0-9a-f])")
TIME_OF_DAY = re.compile(r"[0-2]\d[0-5]\d[0-5]\d")
CONTACT_SHEET_NAME = "contact-sheet"
# A contact sheet's grid, in pixels: four columns between white gaps, and any number of rows.
GAP = 12
COLUMN = 312
ROW = 338
SHEET_WIDTH = GAP + 4 * COLUMN
NEARLY_WHITE = 235


def is_trigger_file(path: Path, digest: str) -> bool:
    """Whether its name and place show that this file belongs to a set, a run or an export. `digest` is its SHA-256."""
    if path.is_symlink():
        path = path.resolve()
    if exported := EXPORTED_NAME.match(path.name):
        could_be_a_time = TIME_OF_DAY.fullmatch(exported["digest"])  # as a camera might name a photo
        return not could_be_a_time or digest.startswith(exported["digest"])
    if not path.stem.isdecimal():
        return path.stem == CONTACT_SHEET_NAME
    folder = path.parent.resolve()
    in_a_set = folder.name == "triggers" and path.with_suffix(".json").exists()
    in_a_run = folder.name == "images" and (folder.parent / "run.json").exists()
    return in_a_set or in_a_run


def is_contact_sheet(image: Image.Image) -> bool:
    """Whether this has the grid of a contact sheet, at any scale, with pictures in it."""
    height = image.height * SHEET_WIDTH / image.width
    rows = round((height - GAP) / ROW)
    if not rows or image.width < SHEET_WIDTH / 4 or abs(height - GAP - rows * ROW) > GAP / 2:
        return False
    grey = np.asarray(image.convert("L").resize((SHEET_WIDTH, GAP + rows * ROW), Image.Resampling.BOX))
    gaps = grey[:, GAP // 2 :: COLUMN]
    # Each picture stands on the foot of its cell, in the middle.
    first_pair = grey[COLUMN - 2 * GAP : COLUMN - GAP, GAP : 2 * COLUMN].reshape(GAP, 2, -1)
    has_pictures = (first_pair.min(axis=(0, 2)) < NEARLY_WHITE).all()
    return bool(has_pictures and np.quantile(gaps, 0.01) >= NEARLY_WHITE)
