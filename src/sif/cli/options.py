"""Options that several commands share, and the parsing of their values."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sif.errors import InputError
from sif.responders.api.access import Access

ALPHA = 1e-4  # repeated here so that --help imports nothing heavy; a test holds the two together

Set = Annotated[Path, Argument(metavar="SET", help="A folder that `sif make` wrote.")]
SetOrRun = Annotated[Path, Argument(metavar="SET|RUN", help="A folder that `sif make` or `sif verify` wrote.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `sif verify` wrote.")]
LocalModel = Annotated[str, Argument(metavar="MODEL", help="A hub id or a folder.")]
Seed = Annotated[int, Option(metavar="N", help="Fixes the randomness.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Alpha = Annotated[float, Option(metavar="A", help="The accepted chance of a false `derived`.")]
All = Annotated[bool, Option("--all", help="Ask every trigger, even once the verdict is settled.")]
LongAnswers = Annotated[bool, Option("--long-answers", help="Ask a terse or foreign suspect for detail, in English.")]
PublishedSeal = Annotated[str | None, Option(metavar="DIGEST", help="The digest that the owner published.")]
Processor = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Override a local model's image setting.")]

Model = Annotated[str | None, Option(metavar="NAME", help="The model's name at the server.")]
ApiKeyEnv = Annotated[str | None, Option(metavar="VARIABLE", help="The environment variable that holds the API key.")]
Header = Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="Add a header to each request.")]
Body = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Add or replace a field of the request.")]
Drop = Annotated[list[str] | None, Option(metavar="KEY", help="Leave a field out of the request.")]
Concurrency = Annotated[int, Option(metavar="N", help="Requests at once.")]
Rate = Annotated[float, Option(metavar="N", help="Requests a second, at most.")]
Pace = Annotated[float, Option(metavar="SECONDS", help="Ask one at a time, at random gaps of this mean length.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="The longest wait for one reply.")]
Attempts = Annotated[int, Option(metavar="N", help="Tries for each query.")]

Gate = Annotated[
    list[str] | None, Option(metavar="NAME[=THRESHOLD]", help="perplexity, overlap, meaning or length. Repeatable.")
]
Traffic = Annotated[Path | None, Option(metavar="PATH", help="Benign queries: a table, or a folder of photos.")]
Meaning = Annotated[str | None, Option(metavar="MODEL", help="Embeds sentences. [default: all-MiniLM-L6-v2]")]
Reference = Annotated[str | None, Option(metavar="MODEL", help="The attack's own model. [default: InternVL3-1B]")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes that make triggers, each with its own GPU.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run them on this Ray cluster.")]


def gates(items: list[str] | None) -> dict[str, Any]:
    return assignments("--gate", [item if "=" in item else f"{item}=null" for item in items or []])


def assignments(option: str, items: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE items. A value is JSON, or else text."""
    values = {}
    for key, text in _pairs(option, items, "=", "KEY=VALUE").items():
        try:
            values[key] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            values[key] = text
    return values


def by_recipe(items: list[str] | None) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for dotted, value in assignments("--setting", items).items():
        recipe, _, name = dotted.partition(".")
        if not name:
            raise InputError("--setting takes RECIPE.KEY=VALUE, such as pla.steps=100.")
        settings.setdefault(recipe, {})[name] = value
    return settings


def access(
    api_key_env: str | None, header: list[str] | None, body: list[str] | None, drop: list[str] | None,
    concurrency: int, rate: float = Access.rate, pace: float = Access.pace, timeout: float = Access.timeout,
    attempts: int = Access.attempts,
) -> Access:  # fmt: skip
    headers, fields = _pairs("--header", header, ":", "'NAME: VALUE'"), assignments("--body", body)
    return Access(api_key_env, headers, fields, tuple(drop or ()), concurrency, rate, pace, timeout, attempts)


def _pairs(option: str, items: list[str] | None, separator: str, shape: str) -> dict[str, str]:
    parts = [item.partition(separator) for item in items or []]
    if not all(key.strip() and found for key, found, _ in parts):
        raise InputError(f"{option} takes {shape}.")  # the item is not repeated: it may be a credential
    return {key.strip(): value.strip() for key, _, value in parts}
