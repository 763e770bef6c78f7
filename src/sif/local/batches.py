"""Batches as large as memory allows."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import torch

from sif.errors import SifError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(items: Iterable[Item], size: int, work: Callable[[list[Item]], list[Result]]) -> Iterator[Result]:
    """The results of `work`, in order. Out of memory halves the batch."""
    source = iter(items)
    waiting: list[Item] = []
    while waiting := waiting + list(islice(source, max(0, size - len(waiting)))):
        batch = waiting[:size]
        results = _unless_out_of_memory(work, batch)
        if results is not None:
            del waiting[: len(batch)]
            yield from results
            continue
        if len(batch) == 1:
            raise SifError("Out of memory with one image: use a larger device, or smaller images with --processor.")
        size = len(batch) // 2
        log.warning("Out of memory: going on with batches of %d.", size)
        gc.collect()
        torch.cuda.empty_cache()


def _unless_out_of_memory(work: Callable[[list[Item]], list[Result]], batch: list[Item]) -> list[Result] | None:
    try:
        return work(batch)
    except (MemoryError, torch.OutOfMemoryError):
        return None
    except RuntimeError as error:  # the CPU and MPS allocators have no error class of their own
        if "out of memory" in str(error) or "can't allocate memory" in str(error):
            return None
        raise
