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
    """The guarded model's reply, the reference's answer, and what the gates read of the two."""

    reply: Reply
    reference: str
    readings: Readings


@dataclass
class Guarded:
    """A responder behind the attack's gates. It counts the answers that it has served and replaced."""

    inner: Responder
    reference: Responder
    metrics: Metrics
    thresholds: Mapping[str, float]
    side_by_side: bool = False  # two local models would only take the processor from each other
    served: int = 0
    replaced: int = 0

    def answer(self, queries: Iterable[Query]) -> Replies:
        """The inner responder's replies, with the reference's answer wherever a gate fires."""
        waiting = iter(queries)
        while batch := list(islice(waiting, BATCH)):
            for reply, reference, readings in self.compare(batch, self.thresholds):
                is_replaced = reply.text is not None and self._replaces(readings)
                yield Reply(reply.index, reference) if is_replaced else reply

    def choose(self, prompt: str, answer: str, reference: str) -> str:
        """Which of the two answers to a prompt is served."""
        (readings,) = read(self.metrics, self.thresholds, [prompt], [answer], [reference])
        return reference if self._replaces(readings) else answer

    def compare(self, queries: Sequence[Query], gates: Gates) -> list[Comparison]:
        """Ask both models. Replies are paired by the query's place, since cover queries share an index."""
        numbered = [replace(query, index=place) for place, query in enumerate(queries)]
        with ThreadPoolExecutor(1) as pool:
            asking = self.inner.answer(numbered)
            in_background = pool.submit(list, asking) if self.side_by_side else None
            by_place = {reply.index: reply.text or "" for reply in self.reference.answer(map(greedy, numbered))}
            replies: list[Reply] = in_background.result() if in_background else list(asking)
        prompts = [queries[reply.index].prompt for reply in replies]
        answers = [reply.text or "" for reply in replies]
        references = [by_place[reply.index] for reply in replies]
        readings = read(self.metrics, gates, prompts, answers, references)
        renumbered = [replace(reply, index=queries[reply.index].index) for reply in replies]
        return list(map(Comparison, renumbered, references, readings))

    def calibrate(self, gates: Gates, traffic: Iterable[Query], total: int, progress: Progress = silent) -> None:
        """Take these gates, and set their open thresholds on benign traffic."""
        has_open_threshold = None in gates.values()
        waiting = iter(traffic if has_open_threshold else ())
        benign: list[Readings] = []
        while batch := list(islice(waiting, BATCH)):
            progress("Calibrating the gates", len(benign), total)
            benign += [each.readings for each in self.compare(batch, gates) if each.reply.text is not None]
        self.thresholds = calibrated(gates, benign)

    def _replaces(self, readings: Readings) -> bool:
        is_suspicious = bool(fired(self.thresholds, readings))
        self.served += 1
        self.replaced += is_suspicious
        return is_suspicious


def greedy(query: Query) -> Query:
    """The query as the reference is asked it."""
    return replace(query, temperature=0, top_p=1, samples=1)
