"""Ray workers. Each loads the models once, and is sent only the batches that it works on."""

import logging
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import ModuleType
from typing import Any

from sif.errors import InputError, SifError, first_line
from sif.local.devices import DEVICE, PRECISION
from sif.making.executor import Item, Job, Loaded, LocalExecutor, Models, Result
from sif.methods.base import OnProgress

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
    """The actor. Ray starts it again if it dies, and it is then told to load again."""

    executor: LocalExecutor

    def load(self, models: Models, batch: int | None) -> Loaded:
        """Load the models, and say what they turned out to be."""
        self.executor = LocalExecutor(models, batch)
        return self.executor.loaded

    def run(self, job: Job[Item, Result], items: list[Item]) -> list[Result]:
        """The job's results for one batch."""
        return list(self.executor.map(job, items, len(items), lambda _: None))


class RayExecutor:
    """Hands out batches. It resends a lost one itself, so that the worker's models are checked again first."""

    loaded: Loaded  # as the first worker to load them found the models

    def __init__(self, ray: Any, workers: list[Any], models: Models, batch: int | None) -> None:
        self.ray = ray
        self.processes = len(workers)
        self.models = models
        self.batch = batch
        self.idle: list[Any] = []
        self.busy: dict[Any, tuple[Any, int | None]] = {}  # by future: its worker, and its batch unless it is loading
        self.losses = 0
        for worker in workers:
            self._load(worker)
        while not self.idle:  # the others join as they are ready
            self._wait()

    def map(self, job: Job[Item, Result], items: Iterable[Item], total: int, done: OnProgress) -> Iterator[Result]:
        """The results in order, whichever worker finishes first."""
        source = iter(items)
        size = min(self.loaded.batch, math.ceil(total / self.processes))
        batches = enumerate(iter(lambda: list(islice(source, size)), []))
        unfinished: dict[int, list[Item]] = {}
        ready: dict[int, list[Result]] = {}
        next_out = 0
        finished = 0
        while True:
            room = LOOK_AHEAD * self.processes - len(unfinished) - len(ready)
            unfinished.update(islice(batches, room))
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
        self.busy[worker.run.remote(job, items)] = (worker, number)

    def _load(self, worker: Any) -> None:
        loading = worker.load.options(max_task_retries=LOSSES_IN_A_ROW)  # which also waits out a restart
        self.busy[loading.remote(self.models, self.batch)] = (worker, None)

    def _wait(self) -> dict[int, Any]:
        """Wait for one worker, and return its batch's results if it has any."""
        (future,), _ = self.ray.wait(list(self.busy))
        worker, number = self.busy.pop(future)
        try:
            result = self.ray.get(future)
        except self.ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, SifError) else error) from None
        except self.ray.exceptions.RayError as error:
            self.losses += 1
            if self.losses > LOSSES_IN_A_ROW * self.processes:
                raise SifError(f"Workers keep dying ({first_line(error)}): lower --workers or --batch.") from None
            log.warning("A worker was lost. Its work goes to the others, and it starts again.")
            self._load(worker)
            return {}
        self.idle.append(worker)
        if number is None:
            self._check_same_models(result)
            return {}
        self.losses = 0
        return {number: result}

    def _check_same_models(self, loaded: Loaded) -> None:
        if not hasattr(self, "loaded"):
            self.loaded = loaded
        expected = [self.loaded.source, *self.loaded.rivals]
        for first, other in zip(expected, [loaded.source, *loaded.rivals], strict=True):
            if first.weights != other.weights:
                raise InputError(f"The workers find different weights at {other.name}: give all the same.")


@contextmanager
def ray_executor(
    models: Models, batch: int | None, count: int | None, address: str | None, gpus: int
) -> Iterator[RayExecutor]:
    """`count` workers, by default one for every `gpus` GPUs, on the cluster at `address` or on a Ray of our own."""
    with _connected(address) as ray, ExitStack() as started:
        count, resources = _allot(ray, count, gpus)
        chosen = {name: os.environ[name] for name in (DEVICE, PRECISION) if name in os.environ}
        actor = ray.remote(Worker).options(max_restarts=-1, runtime_env={"env_vars": chosen}, **resources)
        workers = [actor.remote() for _ in range(count)]
        for worker in workers:
            started.callback(ray.kill, worker)
        yield RayExecutor(ray, workers, models, batch)


def _allot(ray: Any, count: int | None, gpus: int) -> tuple[int, dict[str, int]]:
    """How many workers there are to be, and what each gets."""
    cluster = ray.cluster_resources()
    has_gpus = "GPU" in cluster
    most = int(cluster["GPU"]) // gpus if has_gpus else int(cluster.get("CPU", 0))
    count = count or (most if has_gpus else len(ray.nodes()))
    if not 1 <= count <= most:
        raise InputError(f"There is room for {most} workers, at a core or {gpus} GPU each: lower --workers or --gpus.")
    smallest_node = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if node["Resources"].get("CPU"))
    cores = min(smallest_node, int(cluster["CPU"]) // count)
    if has_gpus:
        return count, {"num_cpus": max(1, cores // 2), "num_gpus": gpus}
    return count, {"num_cpus": max(1, cores), "num_gpus": 0}


@contextmanager
def _connected(address: str | None) -> Iterator[ModuleType]:
    with ExitStack() as held:
        held.enter_context(_environment({} if address else LOCAL_RAY))
        import ray

        if not ray.is_initialized():  # else it is the caller's own connection, which stays open
            if not address:  # Ray reads its switch for loopback as it is imported, which may have been earlier
                constants = ray._private.ray_constants
                held.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
                constants.ENABLE_RAY_CLUSTER = False
            own = {} if address else {"include_dashboard": False}
            try:
                ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot reach Ray ({first_line(error)}): check --ray.") from None
            held.callback(ray.shutdown)
        yield ray


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
