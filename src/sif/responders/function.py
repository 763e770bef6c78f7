"""A user's own function as a responder, for a Gradio page or a private API."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sif.errors import InputError
from sif.responders.base import Query, Replies, Reply

AnswerFunction = Callable[[Query], str | None]  # None if the query is turned down for good


@dataclass(frozen=True)
class FunctionResponder:
    """Calls the function for one query at a time. An exception stops the asking, and the run can resume."""

    function: AnswerFunction

    def answer(self, queries: Iterable[Query]) -> Replies:
        for query in queries:
            text = self.function(query)
            if not isinstance(text, str | None):
                raise InputError(f"The suspect's function returned {type(text).__name__}: return the answer's text.")
            yield Reply(query.index, text)
