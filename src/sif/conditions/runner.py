"""Asking a set's triggers under each condition. A model is opened once, and only if answers are missing."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sif.conditions.builder import ConditionBuilder
from sif.conditions.kept import KeptAnswers
from sif.conditions.models import load_model, model_digest, weights_reached
from sif.conditions.parsing import Condition
from sif.conditions.survival import Survival, passes, survival
from sif.detection.detector import Detector
from sif.digests import short_digest
from sif.errors import InputError
from sif.responders.api.credentials import without_credentials
from sif.responders.base import Responder
from sif.responders.llama_cpp import is_gguf
from sif.responders.llama_cpp.server import whole_model
from sif.store.seen import SightingLog
from sif.store.sets import FingerprintSet
from sif.store.transcript import Header
from sif.verification.suspect import SuspectOptions, is_url, open_suspect

log = logging.getLogger(__name__)


def is_served(condition: Condition) -> bool:
    """Whether its model answers through a server, be it the user's or one that is started for GGUF files."""
    return condition.model is not None and (is_url(condition.model) or is_gguf(condition.model))


def needs_torch(condition: Condition) -> bool:
    """Whether any of its models runs in this process."""
    has_local_writer = condition.paraphraser is not None and not is_url(condition.paraphraser)
    return has_local_writer or condition.reference is not None or not is_served(condition)


@dataclass
class Runner:
    """One run of `sif stress`."""

    fingerprints: FingerprintSet
    detector: Detector
    builder: ConditionBuilder
    served_model: str | None  # the model's name at a server
    samples: int
    seed: int
    answers_folder: Path
    models_folder: Path | None  # without one, a changed model is deleted after use

    def run(self, conditions: Sequence[Condition]) -> list[Survival]:
        """A result for each condition, in order. Every model is checked before any is asked."""
        groups: dict[object, dict[str, Condition]] = {}
        for condition in conditions:
            groups.setdefault(condition.suspect, {})[condition.name] = condition
        self._passes = passes(self.fingerprints, self.samples)
        self._done = 0
        self._total = sum(map(len, groups.values())) * sum(map(len, self._passes))
        self._digest = cache(model_digest)
        terms = {condition.name: self._terms(condition) for condition in conditions}
        results = {}
        for group in groups.values():
            with self._opener(next(iter(group.values()))) as open_model:
                for name, condition in group.items():
                    results[name] = self._measure(condition, terms[name], open_model)
        return [results[condition.name] for condition in conditions]

    def _measure(self, condition: Condition, terms: str, open_model: Callable[[], Responder]) -> Survival:
        kept = KeptAnswers(self.answers_folder / terms)
        with ExitStack() as held:

            @cache
            def responder() -> Responder:
                model = open_model()
                if needs_torch(condition):
                    from sif.local.seeding import seeded

                    held.enter_context(seeded(self.seed, condition.name))
                return self.builder.wrapped(model, condition)

            answered = [kept.answers(queries, responder, self._advance) for queries in self._passes]
        if any(is_url(name) for name in (condition.model, condition.paraphraser) if name):
            kept.forget()  # a server can change unseen
        result = survival(self.detector, condition.name, answered)
        result.weights_reached = weights_reached(condition, self.builder.source)
        log.info("%s: %d hits in %d answers, %s.", condition.name, result.hits, result.answers, result.verdict)
        return result

    def _advance(self) -> None:
        self._done += 1
        self.builder.progress("Stressing", self._done, self._total)

    @contextmanager
    def _opener(self, condition: Condition) -> Iterator[Callable[[], Responder]]:
        """A function that opens the condition's model at its first call. The model lasts as long as the block."""
        with ExitStack() as held:
            open_model = cache(lambda: self._open(condition, held))
            held.callback(open_model.cache_clear)  # the next model needs the memory
            yield open_model

    def _open(self, condition: Condition, held: ExitStack) -> Responder:
        if condition.model is None or not is_served(condition):
            store = self.models_folder or Path(held.enter_context(tempfile.TemporaryDirectory()))
            return load_model(condition, self.builder.source, self._overrides(condition), self.seed, store)
        suspect = held.enter_context(open_suspect(condition.model, self._options(condition.model)))
        if suspect.who.kind == "endpoint":
            header = Header(set_id=self.fingerprints.manifest.id, who=suspect.who)
            SightingLog(self.fingerprints.folder, header).shown(len(self.fingerprints.triggers))
        return suspect.responder

    def _options(self, name: str) -> SuspectOptions:
        model = self.served_model if is_url(name) else None
        return SuspectOptions(model, access=self.builder.access, route_key=self.fingerprints.route_key)

    def _overrides(self, condition: Condition) -> dict[str, Any]:
        return {} if condition.shipped else self.builder.overrides_for(condition.model or self.builder.source)

    def _terms(self, condition: Condition) -> str:
        """A digest of all that shapes a condition's answers, but the queries."""
        terms = [version("sif-vlm"), condition.name, self.seed, self._model_terms(condition)]
        if writer := condition.paraphraser:
            self.builder.writer(writer)
            terms += [self.builder.paraphrase_prompt]
            terms += [self.builder.paraphrase_model if is_url(writer) else self._digest(writer)]
        if condition.reference and self.builder.attack:
            _check_checkpoint(condition.reference)
            terms += [self._digest(condition.reference), self.builder.attack.digest, self.builder.meaning]
        return short_digest(terms)

    def _model_terms(self, condition: Condition) -> Any:
        name = condition.model or self.builder.source
        if not is_served(condition):
            _check_checkpoint(name)
            return [self._digest(name), self._overrides(condition)]
        if condition.changes:
            raise InputError(f"{condition.name}: only a checkpoint can be changed. Leave out {condition.changes[0]}.")
        if is_url(name):
            with open_suspect(name, self._options(name)) as suspect:
                return suspect.who.model_dump(mode="json")
        return [whole_model(name).digest(), without_credentials(self.builder.access.body), self.builder.access.drop]


def _check_checkpoint(name: str) -> None:
    from sif.local.checkpoint import read_config

    read_config(name)
