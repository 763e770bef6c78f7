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


def in_batches(
    items: Iterable[Item],
    size: int,
    work: Callable[[list[Item]], list[Result]],
    save_memory: Callable[[], bool] = lambda: False,
) -> Iterator[Result]:
    """The results of `work`, in order. Out of memory halves the batch.

    If one item is too much, `save_memory` is called, and says whether another try is worth it.
    """
    source = iter(items)
    waiting: list[Item] = []
    while True:
        waiting += islice(source, max(0, size - len(waiting)))
        batch = waiting[:size]
        if not batch:
            return
        results = _unless_out_of_memory(work, batch)
        if results is not None:
            del waiting[: len(batch)]
            yield from results
            continue
        if len(batch) > 1:
            size = len(batch) // 2
            log.warning("Out of memory: going on with batches of %d.", size)
        elif not save_memory():
            raise SifError("Out of memory with one image: use a larger device, or smaller images with --processor.")
        release_memory()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. The CPU and MPS allocators have no error class of their own."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    words = str(error).lower()
    return isinstance(error, RuntimeError) and ("out of memory" in words or "allocate memory" in words)


def release_memory() -> None:
    """Give back what tensors that are no longer used still hold."""
    gc.collect()
    torch.cuda.empty_cache()


def _unless_out_of_memory(work: Callable[[list[Item]], list[Result]], batch: list[Item]) -> list[Result] | None:
    try:
        return work(batch)
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            return None
        raise
