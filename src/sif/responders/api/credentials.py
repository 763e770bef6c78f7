"""Which parts of a request are credentials. They are hidden wherever a server echoes them, and identify nobody."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

HIDDEN = "[hidden]"
SHORTEST_SECRET = 8  # hiding shorter values, such as the placeholder key EMPTY, would cut words out of answers

# Narrow on purpose. A route that passed for a credential, such as x-routing-key or x-portkey-provider, would let
# one provider's answers count for another. A credential that passes for a route only starts a new run when rotated.
CREDENTIAL_NAME = re.compile(
    r"(x_)?key|(.*_)?("
    r"(api|access|secret|private|subscription|auth|app|client|functions|license|master|rapidapi)_?key"
    r"|(?<!eos_)(?<!bos_)(?<!pad_)(?<!stop_)(?<!route_)(?<!routing_)(access|api|auth)?token"
    r"|authorization|authentication|auth|cookie|secret|password|passwd|pass|credentials?|signature|sig|jwt)"
)
CREDENTIAL_SCHEME = re.compile(r"(bearer|basic) +\S+", re.I)
# Under any name, a value like this may be a key, and is no part of an answer about a photo.
OPAQUE = re.compile(r"[0-9](?=[a-z0-9]{11})|[a-z0-9]{11}[0-9]|[a-z][0-9]+[a-z]+[0-9]+[a-z]|[-_]secret|^sk-", re.I)


def is_credential(name: str, value: Any) -> bool:
    """Whether a header, a URL parameter or a body field only says who is asking."""
    if not isinstance(value, str):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    return bool(CREDENTIAL_NAME.fullmatch(words) or CREDENTIAL_SCHEME.fullmatch(value))


def without_credentials(value: Any, name: str = "") -> Any:
    """A JSON value, less the credentials at any depth. `name` is that of the field that holds it."""
    value = _unpacked(value)
    if isinstance(value, Mapping):
        return {key: without_credentials(inner, key) for key, inner in value.items() if not is_credential(key, inner)}
    if isinstance(value, list | tuple):
        return [without_credentials(inner, name) for inner in value if not is_credential(name, inner)]
    return value


class Redactor:
    """Hides the credentials among named values in a server's words, which are stored and printed."""

    def __init__(self, fields: Iterable[tuple[str, Any]]) -> None:
        secrets = {secret for name, value in fields for secret in _secrets(name, value)}
        long_enough = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
        spellings = {spelling for secret in long_enough for spelling in _spellings(secret)}
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, HIDDEN)
        return text


def _unpacked(value: Any) -> Any:
    """Gateways take whole JSON objects, with a route and a key, in one header."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _secrets(name: str, value: Any) -> Iterator[str]:
    if is_credential(name, value):
        yield value
        for part in value.split(";"):  # the token of `Bearer TOKEN`, and each value of `a=ONE; b=TWO`
            yield re.split(r"\s+|=(?=[^=])", part.strip())[-1]
    value = _unpacked(value)
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(key, inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(name, inner)
    elif isinstance(value, str):
        yield from filter(OPAQUE.search, value.split())


def _spellings(secret: str) -> set[str]:
    """As it is, inside a URL, and inside JSON."""
    in_json = json.dumps(secret)[1:-1]
    return {secret, quote(secret, safe=""), in_json, in_json.replace("/", "\\/")}
