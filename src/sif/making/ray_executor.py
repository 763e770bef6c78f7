"""A executor of Ray workers. Each loads the source once, and is sent only the batches that it works on."""

import logging
import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import ModuleType
from typing import Any
from unittest.mock import patch

from sif.errors import InputError, SifError, first_line
from sif.making.executor import Item, Job, LocalExecutor, Result, Source

log = logging.getLogger(__name__)

LOOK_AHEAD = 2  # batches for each worker that may wait behind a slow one; a kill loses them
LOSSES_IN_A_ROW = 3  # for each worker
# A Ray of our own: on loopback, closed to the machine's other users, and sending no reports.
LOCAL_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray keeps the first that it reads in a process
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Worker:
    def load(self, name: str, overrides: Mapping[str, Any] | None, batch: int) -> Source:
        self.executor = LocalExecutor(name, overrides, batch)
        return self.executor.source

    def run(self, job: Job[Item, Result], items: list[Item]) -> list[Result]:
        return list(self.executor.map(job, items, len(items), lambda _: None))


class RayExecutor:
    source: Source  # as the first worker to load it found it

    def __init__(self, ray: Any, count: int, resources: dict[str, Any], loading: tuple[Any, ...], batch: int) -> None:
        self.ray, self.count, self.batch, self.capacity = ray, count, batch, count * batch
        self.kind, self.loading = ray.remote(Worker).options(**resources), (*loading, batch)
        self.hired: list[Any] = []
        self.idle: list[Any] = []
        self.busy: dict[Any, tuple[Any, int | None]] = {}  # by future: its worker, and its batch unless it is loading
        self.losses = 0
        for _ in range(count):
            self._hire()

    def start(self) -> None:
        """Wait for one worker. The others join as they are ready."""
        while not self.idle:
            self._wait()

    def map(
        self, job: Job[Item, Result], items: Iterable[Item], total: int, done: Callable[[float], None]
    ) -> Iterator[Result]:
        source, size = iter(items), min(self.batch, math.ceil(total / self.count))
        batches = enumerate(iter(lambda: list(islice(source, size)), []))
        unfinished: dict[int, list[Item]] = {}
        ready: dict[int, list[Result]] = {}
        next_out = finished = 0
        while True:
            unfinished |= islice(batches, LOOK_AHEAD * self.count - len(unfinished) - len(ready))
            if not unfinished:
                return
            waiting = sorted(unfinished.keys() - {number for _, number in self.busy.values()})
            for number in waiting[: len(self.idle)]:
                self._send(self.idle.pop(0), job, number, unfinished[number])
            for number, results in self._wait().items():
                ready[number] = results
                finished += len(unfinished.pop(number))
                done(finished)
            while next_out in ready:
                yield from ready.pop(next_out)
                next_out += 1

    def _send(self, worker: Any, job: Job[Item, Result], number: int, items: list[Item]) -> None:
        self.busy[worker.run.remote(job, items)] = worker, number

    def _hire(self) -> None:
        self.hired.append(worker := self.kind.remote())
        self.busy[worker.load.remote(*self.loading)] = worker, None

    def _wait(self) -> dict[int, Any]:
        """Wait for one worker, and return its batch's results if it has any. A lost batch is simply sent again."""
        (future,), _ = self.ray.wait(list(self.busy))
        worker, number = self.busy.pop(future)
        try:
            result = self.ray.get(future)
        except self.ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, SifError) else error) from None
        except self.ray.exceptions.RayError as error:
            self.losses += 1
            if self.losses > LOSSES_IN_A_ROW * self.count:
                raise SifError(f"Workers keep dying ({first_line(error)}): lower --workers or --batch.") from None
            log.warning("A worker was lost. Its work goes to the others, and a new one starts.")
            self.ray.kill(worker)
            self._hire()
            return {}
        self.idle.append(worker)
        if number is not None:
            self.losses = 0
            return {number: result}
        if not hasattr(self, "source"):
            self.source = result
        if result.identity.weights != self.source.identity.weights:
            raise InputError(f"The workers find different weights at {result.identity.name}: give all the same.")
        return {}


@contextmanager
def ray_workers(
    name: str, overrides: Mapping[str, Any] | None, batch: int, count: int | None, address: str | None, gpus: int
) -> Iterator[RayExecutor]:
    """`count` workers, by default one for every `gpus` GPUs, on the cluster at `address` or on a Ray of our own."""
    with _connected(address) as ray:
        cluster = ray.cluster_resources()
        most = int(cluster.get("GPU", 0)) // gpus if "GPU" in cluster else int(cluster.get("CPU", 0))
        count = count or (most if "GPU" in cluster else len(ray.nodes()))
        if not 1 <= count <= most:
            raise InputError(
                f"There is room for {most} workers, at a core or {gpus} GPU each: lower --workers or --gpus."
            )
        cores = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if node["Resources"].get("CPU"))
        resources = {
            "num_cpus": max(1, min(cores, int(cluster["CPU"]) // count) // (2 if "GPU" in cluster else 1)),
            "num_gpus": gpus if "GPU" in cluster else 0,
        }
        workers = RayExecutor(ray, count, resources, (name, overrides), batch)
        try:
            workers.start()
            yield workers
        finally:
            for worker in workers.hired:
                ray.kill(worker)


@contextmanager
def _connected(address: str | None) -> Iterator[ModuleType]:
    with ExitStack() as held:
        held.enter_context(patch.dict(os.environ, {} if address else LOCAL_RAY))
        import ray

        if not ray.is_initialized():  # else it is the caller's own connection, which stays open
            if not address:  # Ray reads its switch for loopback as it is imported, which may have been earlier
                held.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            own = {} if address else {"include_dashboard": False}
            try:
                ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot reach Ray ({first_line(error)}): check --ray.") from None
            held.callback(ray.shutdown)
        yield ray
