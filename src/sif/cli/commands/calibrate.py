"""`sif calibrate`: its options, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.verification.controls import Calibration


def calibrate(
    set: o.Set,
    control: Annotated[str, Argument(metavar="CONTROL", help="A hub id, a folder, a GGUF file, or a server's URL.")],
    related: Annotated[bool, Option("--related", help="It is an innocent relative, such as a sibling.")] = False,
    model: o.Model = None,
    processor: o.Processor = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
    rate: o.Rate = Access.rate,
    pace: o.Pace = Access.pace,
    timeout: o.Timeout = Access.timeout,
    attempts: o.Attempts = Access.attempts,
    json: o.Json = False,
) -> None:
    """Store an unrelated model's answers in a set."""
    access = o.access(api_key_env, header, body, drop, concurrency, rate, pace, timeout, attempts)
    overrides = o.assignments("--processor", processor)
    run_job(sif.calibrate, show, json, set, control, model=model, related=related, processor=overrides, access=access)


def show(result: "Calibration") -> None:
    """The control's hits, and how hard a test it is."""
    line(f"{result.control} hits {result.hits} of {result.queries} triggers. Innocent models may hit {result.pi0:.0%}.")
    if result.shares_encoder:
        line("It shares the source's vision encoder, which makes it the hardest kind of control.")
    elif result.shares_encoder is False:
        line("Its vision encoder is of another origin. If a stranger with the source's encoder exists, add that too.")
