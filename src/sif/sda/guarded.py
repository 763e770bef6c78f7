"""The Semantic Divergence Attack: serve a reference model's answer wherever a query or its answer looks odd."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from sif.progress import Progress, silent
from sif.responders.base import Query, Replies, Reply, Responder
from sif.sda.gates import Gates, Metrics, Readings, calibrated, fired, read

BATCH = 32


class Comparison(NamedTuple):
    reply: Reply
    reference: str
    readings: Readings


@dataclass
class Guarded:
    inner: Responder
    reference: Responder
    metrics: Metrics
    thresholds: Mapping[str, float]
    side_by_side: bool = False  # two local models would only take the processor from each other
    served: int = 0
    replaced: int = 0

    def answer(self, queries: Iterable[Query]) -> Replies:
        source = iter(queries)
        while batch := list(islice(source, BATCH)):
            for reply, reference, readings in self.compare(batch, self.thresholds):
                suspicious = reply.text is not None and bool(fired(self.thresholds, readings))
                self.served += 1
                self.replaced += suspicious
                yield Reply(reply.index, reference) if suspicious else reply

    def compare(self, queries: Sequence[Query], gates: Gates) -> list[Comparison]:
        """Ask both models. Replies are paired by the query's place, since cover queries share an index."""
        numbered = [replace(query, index=place) for place, query in enumerate(queries)]
        with ThreadPoolExecutor(1) as pool:
            asked = self.inner.answer(numbered)
            early = pool.submit(list, asked) if self.side_by_side else None
            greedy = (replace(query, temperature=0, top_p=1, samples=1) for query in numbered)
            references = {reply.index: reply.text or "" for reply in self.reference.answer(greedy)}
            replies: list[Reply] = early.result() if early else list(asked)
        others = [references[reply.index] for reply in replies]
        prompts = [queries[reply.index].prompt for reply in replies]
        readings = read(self.metrics, gates, prompts, [reply.text or "" for reply in replies], others)
        return [
            Comparison(Reply(queries[reply.index].index, reply.text), other, reading)
            for reply, other, reading in zip(replies, others, readings, strict=True)
        ]

    def calibrate(self, gates: Gates, traffic: Iterable[Query], total: int, progress: Progress = silent) -> None:
        """Take these gates, and set their open thresholds on benign traffic."""
        source, benign = iter(traffic if None in gates.values() else ()), list[Readings]()
        while batch := list(islice(source, BATCH)):
            progress("Calibrating the gates", len(benign), total)
            benign += [each.readings for each in self.compare(batch, gates) if each.reply.text is not None]
        self.thresholds = calibrated(gates, benign)
