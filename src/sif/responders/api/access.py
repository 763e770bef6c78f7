"""How to reach a server, and how hard to press it."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sif.errors import InputError

MAX_CONCURRENCY = 256
NOT_STORED = "(not stored)"
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile("[ -~]*")


@dataclass(frozen=True)
class Access:
    """What to add to each request to a server, and how fast to send them."""

    api_key_env: str | None = None  # the name of the variable that holds the API key
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: Mapping[str, Any] = field(default_factory=dict, repr=False)  # fields to add or replace
    drop: Sequence[str] = ()  # fields to leave out
    concurrency: int = 4
    rate: float = 50  # requests a second, at most
    pace: float = 0  # mean seconds between requests, which then go one at a time at random gaps
    timeout: float = 120  # seconds for one whole reply
    attempts: int = 8  # for each query

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise InputError(f"--concurrency is {self.concurrency}: give 1 to {MAX_CONCURRENCY}.")
        if not (self.rate > 0 and self.timeout > 0 and self.attempts > 0 and 0 <= self.pace < math.inf):
            raise InputError("--rate, --timeout and --attempts must be above 0, and --pace not below it.")
        added = {name.lower() for name in self.body}  # servers written in Go ignore a field's case
        fixed = (added & {"messages", "n"}) | ({"messages"} & set(self.drop))
        if fixed:
            raise InputError(f"The body field {min(fixed)!r} cannot be changed: each trigger needs one whole answer.")

    def request_headers(self) -> dict[str, str]:
        """The headers and the API key, checked, under lower-case names."""
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        if self.api_key_env is not None:
            headers.setdefault("authorization", f"Bearer {_api_key(self.api_key_env)}")
        for name, value in headers.items():
            if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
                raise InputError(
                    "A header or the API key holds a character that HTTP does not allow: check for stray ones."
                )
        return headers

    def recorded(self) -> dict[str, Any]:
        """What changes a request, less anything that could be a credential. Stored identities depend on its form."""
        body = {name: value if is_storable(value) else NOT_STORED for name, value in self.body.items()}
        settings = {"body": body, "drop": sorted(self.drop)}
        return {name: value for name, value in settings.items() if value}


def is_storable(value: Any) -> bool:
    """Whether a body field's value cannot be a secret."""
    return isinstance(value, int | float | None)


def _api_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        # Only a name that looks like one is repeated: people paste the key itself here.
        name = variable if re.fullmatch("[A-Z][A-Z0-9_]{0,39}", variable) else "named"
        raise InputError(f"The variable {name} is not set: --api-key-env takes the name of one that holds the key.")
    return key
