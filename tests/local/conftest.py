import shutil
from pathlib import Path

import pytest


@pytest.fixture
def copy(tiny, tmp_path):
    """A tiny model in a folder that a test may change."""
    return lambda family="llava", name="copy": Path(shutil.copytree(tiny(family), tmp_path / name))
