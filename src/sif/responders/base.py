"""What is asked, what comes back, and the shape of anything that answers."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Protocol

ANSWER_TOKENS = 160

Turn = tuple[str, str]  # a role, and its text


@dataclass(frozen=True)
class Query:
    index: int  # the trigger's; below zero for cover traffic
    prompt: str
    image: bytes = field(repr=False)  # an encoded file; empty for a question without an image
    media_type: str = "image/png"
    temperature: float = 0
    top_p: float = 1
    max_tokens: int = ANSWER_TOKENS
    before: tuple[Turn, ...] = ()  # a system prompt, and any earlier turns
    samples: int = 1  # replies wanted, at a temperature above 0; only `stress` asks for several, of a local model


@dataclass(frozen=True)
class Reply:
    index: int
    text: str | None  # None if the query was turned down for good


Replies = Generator[Reply, None, None]


class Responder(Protocol):
    def answer(self, queries: Iterable[Query]) -> Replies:
        """Yield replies as they come, in any order. Take each query only when it is about to be asked."""
