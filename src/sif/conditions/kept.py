"""Answers that are kept between runs of `sif stress`, so that it resumes."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sif.digests import sha256, short_digest
from sif.errors import InputError
from sif.records import Record
from sif.responders.asking import ask
from sif.responders.base import Query, Reply, Responder


class Answers(Record):
    """The answers to one query: one for each sample."""

    texts: list[str]


@dataclass(frozen=True)
class KeptAnswers:
    """One condition's answers, a file for each query, named by the query's content."""

    folder: Path

    def answers(
        self, queries: Sequence[Query], responder: Callable[[], Responder], on_answer: Callable[[], None]
    ) -> list[list[str]]:
        """The answers to each query, numbered from 0. `responder` is called only if some are missing."""
        kept = [self._load(query) for query in queries]
        stored = [Reply(index, text) for index, texts in enumerate(kept) for text in texts]
        missing = [query for query in queries if not kept[query.index]]
        for _ in range(len(queries) - len(missing)):
            on_answer()
        if not missing:
            return kept
        with closing(ask(responder(), missing, stored)) as answered:
            for query, replies in zip(queries, answered, strict=True):
                if kept[query.index]:
                    continue
                kept[query.index] = [reply.text or "" for reply in replies]
                if all(reply.text is not None for reply in replies):
                    Answers(texts=kept[query.index]).save(self._path(query), durable=False)
                on_answer()
        return kept

    def forget(self) -> None:
        """Delete them all."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _load(self, query: Query) -> list[str]:
        with suppress(InputError):  # what is missing or damaged is asked again
            return Answers.load(self._path(query)).texts
        return []

    def _path(self, query: Query) -> Path:
        return self.folder / f"{short_digest(asdict(query) | {'image': sha256(query.image)})}.json"
