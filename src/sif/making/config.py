"""Where the source runs. This much can be checked before torch is imported."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sif.errors import InputError, require_extra

if TYPE_CHECKING:
    from sif.making.executor import Executor, Models


@dataclass(frozen=True)
class ExecutorConfig:
    """The options of `make` that do not change what it makes."""

    batch: int | None
    workers: int | None
    ray: str | None
    gpus: int  # for each worker

    def __post_init__(self) -> None:
        if any(number is not None and number < 1 for number in (self.batch, self.workers, self.gpus)):
            raise InputError("--batch, --workers and --gpus must be at least 1.")
        if self.uses_ray:
            require_extra("ray", "sif make with workers")

    @property
    def uses_ray(self) -> bool:
        """Whether the work is spread over processes."""
        return bool(self.ray) or (self.workers or 1) > 1

    def executor(self, models: "Models") -> AbstractContextManager["Executor"]:
        """Load the models."""
        from sif.making.executor import LocalExecutor
        from sif.making.ray_executor import ray_executor

        if self.uses_ray:
            return ray_executor(models, self.batch, self.workers, self.ray, self.gpus)
        return nullcontext(LocalExecutor(models, self.batch))
