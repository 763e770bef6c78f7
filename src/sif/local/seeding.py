"""Repeatable randomness."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sif.digests import sha256


@contextmanager
def seeded(*seed: object) -> Iterator[None]:
    """Fix torch's randomness for a block, and leave the caller's as it was."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(int(sha256(repr(seed).encode())[:15], 16))
        yield
