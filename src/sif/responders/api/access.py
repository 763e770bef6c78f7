"""How to reach a server, and how hard to press it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sif.errors import InputError

MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class Access:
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
        if not (self.rate > 0 and self.timeout > 0 and self.attempts > 0 and 0 <= self.pace < float("inf")):
            raise InputError("--rate, --timeout and --attempts must be above 0, and --pace not below it.")
        if fixed := {"messages", "stream", "n"} & self.body.keys() | {"messages"} & set(self.drop):
            raise InputError(f"The body field {min(fixed)!r} cannot be changed: each trigger needs one whole answer.")

    def request_headers(self) -> dict[str, str]:
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        if self.api_key_env is not None:
            if not (key := os.environ.get(self.api_key_env, "").strip()):
                # Only a name that looks like one is repeated: people paste the key itself here.
                name = self.api_key_env if re.fullmatch("[A-Z][A-Z0-9_]{0,39}", self.api_key_env) else "named"
                raise InputError(
                    f"The variable {name} is not set: --api-key-env takes the name of one that holds the key."
                )
            headers.setdefault("authorization", f"Bearer {key}")
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
                raise InputError(
                    "A header or the API key holds a character that HTTP does not allow: check for stray ones."
                )
        return headers

    def recorded(self) -> dict[str, Any]:
        """What changes a request, less anything that could be a credential."""
        body = {
            name: value if isinstance(value, int | float | None) else "(not stored)"
            for name, value in self.body.items()
        }
        return {name: value for name, value in {"body": body, "drop": sorted(self.drop)}.items() if value}
