"""The errors that sif explains in one line."""

from importlib.util import find_spec

LOCAL = ("torch", "torchvision", "transformers", "accelerate")
GUARD = (*LOCAL, "sentence_transformers", "fastapi", "uvicorn")
EXTRA_MODULES = {"local": LOCAL, "ray": (*LOCAL, "ray"), "guard": GUARD, "bench": (*GUARD, "datasets")}


class SifError(Exception):
    """The job could not be finished. The message says why."""


class InputError(SifError):
    """Bad input. The message names the cause and the remedy."""


def require_extra(extra: str, job: str) -> None:
    if not all(find_spec(module) for module in EXTRA_MODULES[extra]):
        raise InputError(
            f"{job} needs the '{extra}' extra: install sif-vlm[{extra}] (in a checkout: pip install '.[{extra}]')."
        )


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300].rstrip(". ")
