"""A local model as a responder."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from sif.inputs.photos import decode
from sif.local.batches import in_batches
from sif.local.vlm import VLM
from sif.responders.base import Query, Replies, Reply, Turn

BATCH = 8  # the fewest answers that can give `derived`, so a true copy is asked no more than it must be
CPU_TILES = 40


@dataclass(frozen=True)
class LocalResponder:
    vlm: VLM
    batch: int = BATCH

    def answer(self, queries: Iterable[Query]) -> Replies:
        yield from in_batches(queries, self.vlm.batch_that_fits(self.batch, CPU_TILES), self._answer_batch)

    def _answer_batch(self, batch: list[Query]) -> list[Reply]:
        replies = []
        for (_, before, max_tokens, temperature, top_p, samples), alike in groupby(sorted(batch, key=_form), _form):
            queries = list(alike)
            images = [decode(query.image) for query in queries if query.image]
            inputs = self.vlm.encode([query.prompt for query in queries], images, before)
            answers = self.vlm.generate(inputs, max_tokens, temperature=temperature, top_p=top_p, samples=samples)
            replies += [Reply(queries[row // samples].index, text) for row, text in enumerate(self.vlm.decode(answers))]
        return replies


def _form(query: Query) -> tuple[bool, tuple[Turn, ...], int, float, float, int]:
    """Queries that agree in this are generated together."""
    return bool(query.image), query.before, query.max_tokens, query.temperature, query.top_p, query.samples
