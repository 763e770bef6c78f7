"""Whoever holds the source while a set is made: this process, or Ray workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sif.detection.records import Identity
from sif.errors import InputError
from sif.local.batches import in_batches
from sif.local.responder import CPU_TILES
from sif.local.vlm import VLM
from sif.methods.base import OnProgress

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[[VLM, list[Item], OnProgress], list[Result]]  # a result for each item of a batch


@dataclass(frozen=True)
class Source:
    identity: Identity
    tokenizer: bytes
    tiles: float


class Executor(Protocol):
    source: Source
    capacity: int  # items worked on at once

    def map(
        self, job: Job[Item, Result], items: Iterable[Item], total: int, done: Callable[[float], None]
    ) -> Iterator[Result]:
        """The results in order. `done` is told how many of the `total` items are finished."""


class LocalExecutor:
    def __init__(self, name: str, overrides: Mapping[str, Any] | None, batch: int) -> None:
        self.vlm = VLM.load(name, overrides)
        if getattr(self.vlm.model, "is_quantized", False):
            raise InputError(f"{name} is quantised: make triggers from the full-precision checkpoint.")
        self.source = Source(self.vlm.identity(name), self.vlm.tokenizer_definition, self.vlm.tiles)
        self.capacity = self.vlm.batch_that_fits(batch, CPU_TILES)

    def map(
        self, job: Job[Item, Result], items: Iterable[Item], total: int, done: Callable[[float], None]
    ) -> Iterator[Result]:
        finished = 0

        def work(batch: list[Item]) -> list[Result]:
            return job(self.vlm, batch, lambda share: done(finished + 0.95 * share * len(batch)))

        for result in in_batches(items, self.capacity, work):
            yield result
            finished += 1
            done(finished)
