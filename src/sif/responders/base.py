"""What is asked, what comes back, and the shape of anything that answers."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

ANSWER_TOKENS = 160

Turn = tuple[str, str]  # a role, and its text


@dataclass(frozen=True)
class Query:
    """One prompt about one image."""

    index: int  # the trigger's; below zero for cover traffic
    prompt: str
    image: bytes = field(repr=False)  # an encoded file; empty for a question without an image
    media_type: str = "image/png"
    temperature: float = 0
    top_p: float = 1
    max_tokens: int = ANSWER_TOKENS
    before: tuple[Turn, ...] = ()  # a system prompt, and any earlier turns
    samples: int = 1  # replies wanted, at a temperature above 0
    template: Mapping[str, Any] = field(default_factory=dict)  # for a server's chat template, such as thinking off


@dataclass(frozen=True)
class Reply:
    """The answer to the query with this index."""

    index: int
    text: str | None  # None if the query was turned down for good
    # What a server said of its answer: `model`, `id`, `finish_reason` and `system_fingerprint`, where it gave them.
    receipt: Mapping[str, str] = field(default_factory=dict, compare=False)


Replies = Generator[Reply, None, None]


class Responder(Protocol):
    """Anything that answers queries: a server, a local model, a sheet, or one of these behind a change."""

    def answer(self, queries: Iterable[Query]) -> Replies:
        """Yield replies as they come, in any order. Take each query only when it is about to be asked."""
