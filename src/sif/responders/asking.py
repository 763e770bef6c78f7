"""The one asking loop. It puts replies in order, however they arrive."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import count

from sif.responders.base import Query, Reply, Responder


def ask(
    responder: Responder,
    queries: Iterable[Query],
    stored: Iterable[Reply] = (),
    on_reply: Callable[[Reply], None] = lambda reply: None,
) -> Generator[list[Reply], None, None]:
    """Yield the replies to query 0, then to query 1, and so on. Close the generator to stop asking.

    To resume, pass the replies that `on_reply` was given earlier as `stored`, and leave their queries out.
    """
    arrived: defaultdict[int, list[Reply]] = defaultdict(list)
    for earlier in stored:
        arrived[earlier.index].append(earlier)
    samples: dict[int, int] = {}

    def taken() -> Iterator[Query]:
        for query in queries:
            samples[query.index] = query.samples
            yield query

    with closing(responder.answer(taken())) as replies:
        for index in count():
            while len(arrived[index]) < samples.get(index, 1):
                reply = next(replies, None)
                if reply is None:
                    return
                on_reply(reply)
                arrived[reply.index].append(reply)
            yield arrived.pop(index)


def answers_to(responder: Responder, queries: Iterable[Query]) -> list[str]:
    """One answer to each query, empty if it was turned down. The queries are numbered from 0."""
    return [replies[0].text or "" for replies in ask(responder, queries)]
