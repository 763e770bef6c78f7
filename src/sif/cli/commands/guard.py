"""`sif guard`: its options, and what it prints."""

import threading
from contextlib import ExitStack, suppress
from typing import Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import say
from sif.responders.api.access import Access


def guard(
    upstream: Annotated[str, Argument(metavar="UPSTREAM", help="A model, GGUF files, or a server's base URL.")],
    reference: o.Reference = None,
    port: Annotated[int, Option(metavar="P", help="Where to listen.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="The guard asks for no key.")] = "127.0.0.1",
    gate: o.Gate = None,
    traffic: o.Traffic = None,
    meaning: o.Meaning = None,
    processor: o.Processor = None,
    model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
) -> None:
    """Serve a model behind a thief's filter (SDA)."""
    from sif.cli.terminal import showing_progress

    with ExitStack() as held:
        with showing_progress() as progress:
            serving = sif.guard(
                upstream,
                reference=reference,
                port=port,
                host=host,
                model=model,
                gates=o.gates(gate),
                traffic=traffic,
                meaning=meaning,
                processor=o.assignments("--processor", processor),
                access=o.access(api_key_env, header, body, drop, concurrency),
                progress=progress,
            )
            running = held.enter_context(serving)
        with suppress(KeyboardInterrupt):
            print(f"Serving at {running.url}", flush=True)
            threading.Event().wait()
    say(f"Replaced {running.filter.replaced} of {running.filter.served} answers.")
