"""A suspect: whoever answers, with an identity that tells them from every other."""

import hmac
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.detection.records import Identity
from sif.digests import canonical, sha256
from sif.errors import InputError, require_extra
from sif.files import StrPath
from sif.responders.api.access import Access
from sif.responders.base import Query, Responder
from sif.responders.function import AnswerFunction, FunctionResponder
from sif.responders.sheet import Sheet
from sif.store.triggers import Question

if TYPE_CHECKING:
    from sif.responders.api.client import Endpoint

# It is the same for every suspect and every key, so it cannot hand a suspect green words.
LONG_ANSWERS = " Answer in English, in detail."

FOR_SERVERS = "--model and the request options are for servers: begin the URL with http:// or https://."

Answerer = StrPath | Responder | AnswerFunction


def _decoding(query: Query) -> dict[str, Any]:
    return {"temperature": query.temperature, "max_tokens": query.max_tokens}


@dataclass(frozen=True)
class Suspect:
    """A responder, and who it is. A control is opened in the same way."""

    who: Identity
    responder: Responder
    parameters: Callable[[Query], dict[str, Any]] = _decoding  # of a request, as a run may store them
    answered: int | None = None  # how many triggers it was asked beforehand, if it is not asked now

    def with_suffix(self, suffix: str) -> "Suspect":
        """The same suspect, asked with `suffix` after each prompt."""
        return replace(self, who=self.who.model_copy(update={"suffix": suffix}))


@dataclass(frozen=True)
class SuspectOptions:
    """The options of a command that say how to reach a suspect."""

    model: str | None = None
    processor: Mapping[str, Any] | None = None
    access: Access | None = None
    route_key: bytes = b""
    batch: int | None = None  # of a local model


def is_url(name: str) -> bool:
    """Whether a name is a server's."""
    return "://" in name


def open_suspect(suspect: Answerer, options: SuspectOptions) -> AbstractContextManager[Suspect]:
    """Load, start or connect to a suspect, for the length of a `with` block."""
    if not isinstance(suspect, str | os.PathLike):
        return nullcontext(_own_code(suspect, options))
    name = os.fspath(suspect)
    if is_url(name):
        return nullcontext(_server(name, options))
    from sif.responders.llama_cpp import is_gguf

    if options.model:
        raise InputError(FOR_SERVERS)
    return _gguf(name, options) if is_gguf(name) else _checkpoint(name, options)


def filled_sheet(path: Path, triggers: Sequence[Question], model: str | None) -> Suspect:
    """The answers that someone pasted in from the chat page `model`."""
    sheet = Sheet.read(path, triggers)
    digest = sha256(canonical(sheet.answers))  # an edited sheet never resumes the run of the old one
    who = Identity(kind="sheet", name=path.name, model=model, settings={"answers": digest})
    return Suspect(who, sheet, parameters=lambda query: {}, answered=max(sheet.answers) + 1)


def _server(url: str, options: SuspectOptions) -> Suspect:
    from sif.responders.api.client import Endpoint

    if options.processor:
        raise InputError("--processor is for local models: a server runs its own.")
    endpoint = Endpoint(url, options.model, options.access or Access())
    return _behind(endpoint.who, endpoint, options.route_key)


@contextmanager
def _gguf(name: str, options: SuspectOptions) -> Iterator[Suspect]:
    from sif.responders.llama_cpp import served

    if options.processor:
        raise InputError("--processor is not for a GGUF model: its projector file fixes how images are prepared.")
    with served(name, options.access) as (who, endpoint):
        yield _behind(who, endpoint, options.route_key)


def _behind(who: Identity, endpoint: "Endpoint", route_key: bytes) -> Suspect:
    route = hmac.digest(route_key, canonical(endpoint.routing), "sha256").hex() if endpoint.routing else None
    return Suspect(who.model_copy(update={"route": route}), endpoint, endpoint.parameters)


@contextmanager
def _checkpoint(name: str, options: SuspectOptions) -> Iterator[Suspect]:
    if options.access not in (None, Access()):
        raise InputError(FOR_SERVERS)
    require_extra("local", "A local model")
    from sif.local.batches import release_memory
    from sif.local.responder import BATCH, LocalResponder
    from sif.local.vlm import VLM

    release_memory()  # of the model before, in a scan
    vlm = VLM.load(name, options.processor)
    yield Suspect(vlm.identity(name), LocalResponder(vlm, options.batch or BATCH))


def _own_code(code: Responder | AnswerFunction, options: SuspectOptions) -> Suspect:
    if options.processor or options.access not in (None, Access()):
        raise InputError("`processor` and `access` are not for a function or a responder of your own: leave them out.")
    responder = FunctionResponder(code) if callable(code) and not hasattr(code, "answer") else code
    if not hasattr(responder, "answer"):
        raise InputError(f"A suspect cannot be {type(code).__name__}: give a model, a URL, a function or a responder.")
    # Code does not say whom it asks, so unless `model` does, it is never taken for an earlier suspect.
    route = None if options.model else secrets.token_hex(32)
    name = getattr(code, "__name__", type(code).__name__)
    return Suspect(Identity(kind="function", name=name, model=options.model, route=route), responder)
