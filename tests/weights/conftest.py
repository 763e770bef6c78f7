from itertools import count

import pytest
from support.weights import save

import sif


@pytest.fixture
def compare(tmp_path):
    """`sif.compare`, which here also takes a model as a dict of arrays."""
    numbers = count()

    def stored(model):
        return save(model, tmp_path / f"model-{next(numbers)}") if isinstance(model, dict) else model

    return lambda source, suspect, base=None: sif.compare(stored(source), stored(suspect), base=stored(base))
