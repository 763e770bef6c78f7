"""Serve a model behind a thief's filter, the Semantic Divergence Attack, to see what a set survives."""

import ipaddress
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from sif.files import StrPath
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.responders.llama_cpp import is_gguf
from sif.sda.attack import MEANING, REFERENCE, Attack, load_metrics
from sif.sda.gates import Gates
from sif.sda.guarded import BATCH, Guarded
from sif.verification.suspect import SuspectOptions, is_url, open_suspect

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Guard:
    """A guard that is serving."""

    url: str  # the base URL to ask
    filter: Guarded  # with its `thresholds`, and its counts of `served` and `replaced` answers


@contextmanager
def guard(
    upstream: StrPath,
    *,
    reference: StrPath | None = None,
    port: int = 8000,
    host: str = "127.0.0.1",
    model: str | None = None,
    gates: Gates | None = None,
    traffic: StrPath | None = None,
    meaning: StrPath | None = None,
    processor: Mapping[str, Any] | None = None,
    access: Access | None = None,
    progress: Progress = silent,
) -> Iterator[Guard]:
    """Serve `upstream` (a model, GGUF files or a URL) for the length of a `with` block. Port 0 takes a free one."""
    attack = Attack(gates, traffic)
    upstream = os.fspath(upstream)
    reference = os.fspath(reference or REFERENCE)
    remote = is_url(upstream) or is_gguf(upstream)
    from sif.local.processors import overrides_for
    from sif.sda.proxy import listen, serving

    with listen(host, port) as listener, ExitStack() as held:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("The guard asks for no key: anyone who can reach %s can use the upstream.", host)
        options = SuspectOptions(model, None if remote else processor, access, batch=BATCH)
        inner = held.enter_context(open_suspect(upstream, options)).responder
        overrides = processor if remote else overrides_for(reference, upstream, processor)
        metrics = load_metrics(reference, overrides, meaning or MEANING)
        guarded = attack.around(inner, metrics, progress, remote=remote)
        bracketed = f"[{address}]" if ":" in address else address
        with serving(guarded, model or "model", listener):
            yield Guard(f"http://{bracketed}:{port}/v1", guarded)
