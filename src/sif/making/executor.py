"""Whoever holds the source while a set is made: this process, or Ray workers."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, TypeVar

from sif.detection.records import Identity
from sif.errors import SifError
from sif.local.batches import is_out_of_memory, release_memory
from sif.local.preflight import require_source
from sif.local.processors import overrides_for
from sif.local.responder import CPU_TILES
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchContext
from sif.methods.sparse.rivals import share_weights

log = logging.getLogger(__name__)

CPU_BATCH = 8
MOST_GPU_BATCH = 32

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[[SearchContext, Iterator[Item]], Iterator[Result]]  # a result for each item, in order


@dataclass(frozen=True)
class Models:
    """What an executor is to load."""

    source: str
    overrides: Mapping[str, Any] | None = None
    rivals: Sequence[str] = ()


@dataclass(frozen=True)
class Loaded:
    """What an executor found as it loaded its models."""

    source: Identity
    tokenizer: bytes
    tiles: float  # what one image costs
    batch: int  # items that one process works on at once
    device: str  # with the precision
    has_cuda: bool
    rivals: Sequence[Identity] = field(default_factory=list)


class Executor(Protocol):
    """Runs jobs on the models."""

    loaded: Loaded
    processes: int

    def map(self, job: Job[Item, Result], items: Iterable[Item], total: int, done: OnProgress) -> Iterator[Result]:
        """The results in order. `done` is told how many of the `total` items are finished, which never falls."""


class LocalExecutor:
    """Holds the models in this process. Without a `batch`, it takes what the device's memory allows."""

    processes = 1

    def __init__(self, models: Models, batch: int | None = None) -> None:
        self.vlm = VLM.load(models.source, models.overrides)
        require_source(self.vlm, models.source)
        self.rivals = [self._load_rival(name, models) for name in models.rivals]
        self.batch = self.vlm.batch_that_fits(batch or self._default_batch(), CPU_TILES)
        self.loaded = Loaded(
            source=self.vlm.identity(models.source),
            tokenizer=self.vlm.tokenizer_definition,
            tiles=self.vlm.tiles,
            batch=self.batch,
            device=self.vlm.describe(),
            has_cuda=self.vlm.device.type == "cuda",
            rivals=[rival.identity(name) for rival, name in zip(self.rivals, models.rivals, strict=True)],
        )

    def map(self, job: Job[Item, Result], items: Iterable[Item], total: int, done: OnProgress) -> Iterator[Result]:
        """Out of memory starts the unfinished items again, with half as many at once."""
        source = iter(items)
        unfinished: deque[Item] = deque()
        finished = 0
        reported = 0.0

        def feed() -> Iterator[Item]:
            yield from list(unfinished)
            for item in source:
                unfinished.append(item)
                yield item

        def report(count: float) -> None:
            nonlocal reported
            reported = max(reported, count)
            done(reported)

        while True:
            context = SearchContext(self.vlm, self.rivals, self.batch, _shifted(report, finished))
            try:
                for result in job(context, feed()):
                    unfinished.popleft()
                    yield result
                    finished += 1
                    report(finished)
                return
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            release_memory()  # out here, since the error holds on to the job's tensors
            self._use_less_memory(min(self.batch, len(unfinished)))

    def _load_rival(self, name: str, models: Models) -> VLM:
        rival = VLM.load(name, overrides_for(name, models.source, models.overrides))
        share_weights(self.vlm, rival)
        release_memory()
        return rival

    def _default_batch(self) -> int:
        if self.vlm.device.type != "cuda":
            return CPU_BATCH
        fitting = min(vlm.gradient_batch() for vlm in (self.vlm, *self.rivals))
        passes = 2 if self.rivals else 1  # a step runs the source and one rival
        return max(1, min(MOST_GPU_BATCH, fitting // passes))

    def _use_less_memory(self, failed_batch: int) -> None:
        if failed_batch > 1:
            self.batch = failed_batch // 2
            log.warning("Out of memory: going on with batches of %d.", self.batch)
        elif not sum(vlm.save_memory() for vlm in (self.vlm, *self.rivals)):
            raise SifError("Out of memory with one image: use a larger device, or smaller images with --processor.")


def each_batch(
    work: Callable[[VLM, list[Item], OnProgress], list[Result]], context: SearchContext, items: Iterator[Item]
) -> Iterator[Result]:
    """A job that does one whole batch after another. `work` reports the share of its batch that is done."""
    finished = 0
    while batch := list(islice(items, context.batch)):
        yield from work(context.vlm, batch, _shifted(context.on_progress, finished, 0.95 * len(batch)))
        finished += len(batch)


def _shifted(on_progress: OnProgress, start: float, scale: float = 1) -> OnProgress:
    return lambda done: on_progress(start + scale * done)
