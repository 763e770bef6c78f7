"""Starting llama-server on loopback for as long as it is needed."""

import logging
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sif.detection.records import Identity
from sif.errors import InputError, SifError
from sif.files import StrPath
from sif.responders.api.access import Access
from sif.responders.llama_cpp.files import GgufFiles, find_gguf

if TYPE_CHECKING:
    from sif.responders.api.client import Endpoint

log = logging.getLogger(__name__)

PROGRAM = "llama-server"
HOST = "127.0.0.1"
TETHER = Path(__file__).with_name("tether.py")
LOAD_SECONDS = 1800
REPLY_SECONDS = 1800  # a large model on a processor takes minutes for an image
POLL_SECONDS = 0.1

# As variables and not options: the user's own values win, and an older build passes over those that it lacks.
DEFAULTS = {
    "LLAMA_ARG_N_PARALLEL": "1",  # an answer then does not depend on its neighbours in a batch
    "LLAMA_ARG_CTX_SIZE": "16384",  # a model's own length can take more memory than its weights
    "LLAMA_ARG_CACHE_RAM": "0",
    "LLAMA_ARG_JINJA": "1",
    "LLAMA_ARG_ENDPOINT_SLOTS": "0",
}


def find_program() -> str:
    """The path of llama-server, or an error that says how to get it."""
    program = shutil.which(PROGRAM)
    if program is None:
        raise InputError(
            f"A GGUF model needs {PROGRAM} on the path: install llama.cpp, as with `brew install llama.cpp`, "
            "`winget install llama.cpp` or `conda install -c conda-forge llama.cpp`."
        )
    return program


def whole_model(name: StrPath) -> GgufFiles:
    """The files of a model that can be served and shown an image."""
    find_program()  # before any download
    files = find_gguf(name)
    if files.projector is None:
        raise InputError(f"{name} has no projector, so it cannot see images: put its mmproj file (.gguf) beside it.")
    return files


@contextmanager
def served(name: StrPath, access: Access | None = None) -> Iterator[tuple[Identity, "Endpoint"]]:
    """Serve a GGUF model for the length of a `with` block. See `find_gguf` for the names that it takes.

    Of `access`, the body and the dropped fields are used.
    """
    from sif.responders.api.client import Endpoint

    files = whole_model(name)
    given = access or Access()
    key = secrets.token_hex(16)
    port = _free_port()
    own = replace(given, api_key_env=None, headers={"Authorization": f"Bearer {key}"}, concurrency=1, attempts=2)
    own = replace(own, timeout=max(given.timeout, REPLY_SECONDS))
    endpoint = Endpoint(f"http://{HOST}:{port}/v1", files.shards[0].name, own)
    log.info("Starting %s on %s, with %s.", PROGRAM, endpoint.model, files.projector and files.projector.name)
    with tempfile.TemporaryFile() as output, _start(files, endpoint.model, port, key, output) as process:
        who = Identity(
            kind="model", name=os.fspath(name), revision=files.revision, weights=files.digest(), settings=own.recorded()
        )
        if not _becomes_ready(process, port):
            raise InputError(
                f"{PROGRAM} cannot load {name} ({_complaint(output)}): check that the files are whole and belong "
                "together, and that llama.cpp is new enough."
            )
        try:
            yield who, endpoint
        except SifError:
            if process.poll() is None:
                raise
            raise SifError(f"{PROGRAM} stopped ({_complaint(output)}): run the same command to resume.") from None


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _start(files: GgufFiles, alias: str, port: int, key: str, output: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    command = [find_program(), "--model", str(files.shards[0]), "--mmproj", str(files.projector), "--alias", alias]
    command += ["--host", HOST, "--port", str(port)]
    environment = DEFAULTS | dict(os.environ) | {"LLAMA_API_KEY": key}  # other users can read a command line
    # In a session of its own, no signal kills the tether before the server. Leaving the block closes its input.
    with subprocess.Popen(
        [sys.executable, "-I", TETHER, *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=environment,
        start_new_session=True,
    ) as process:
        yield process


def _becomes_ready(process: subprocess.Popen[bytes], port: int) -> bool:
    import httpx

    deadline = time.monotonic() + LOAD_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"http://{HOST}:{port}/health").is_success:
                    return True
            time.sleep(POLL_SECONDS)
    return False


def _complaint(output: IO[bytes]) -> str:
    """The server's first error, or else its last line."""
    output.seek(0)
    lines = [line.decode(errors="replace").strip() for line in output if line.strip()]
    errors = [line for line in lines if re.search(r"\berror\b|\bfailed\b|^[\d.]+ E ", line, re.I)]
    complaint = next(iter(errors or lines[-1:]), "it gave no reason")
    return re.sub(r"^[\d.]+ [A-Z] ", "", complaint)[:200]
