"""Turning a scenario into a responder: the changed model, and all that is wrapped around it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.commands.modify import modify
from sif.conditions.alterations import PARAPHRASE_PROMPT, Altered, Paraphrased
from sif.conditions.parsing import Condition
from sif.digests import short_digest
from sif.errors import InputError
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.responders.base import Responder
from sif.sda.attack import MEANING, Attack, load_metrics
from sif.verification.asking import is_url

if TYPE_CHECKING:
    from sif.sda.metrics import LocalMetrics

BATCH = 16


def open_suspect(
    scenario: Condition, source: str, overrides: Mapping[str, Any] | None, seed: int, store: Path
) -> Responder:
    """A changed model is saved in `store` and loaded again, as a thief's would be."""
    from sif.local.responder import LocalResponder
    from sif.local.vlm import VLM

    name = scenario.model or source
    for change in scenario.changes:
        copy = store / f"{change.replace(':', '-')}-{short_digest([name, seed])}"
        name = str(copy if copy.exists() else modify(name, change, copy, seed=seed))
    return LocalResponder(VLM.load(name, None if scenario.shipped else overrides, known_only=True), BATCH)


def overrides_for(name: str, source: str, overrides: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The source's processor settings suit its own kind of model. Another kind runs as it ships."""
    from sif.local.checkpoint import processor_kind

    return overrides if overrides and processor_kind(name) == processor_kind(source) else None


@dataclass
class ConditionBuilder:
    """What conditions need besides the suspect. Each model loads once."""

    source: str
    overrides: Mapping[str, Any]
    paraphrase_model: str | None = None
    paraphrase_prompt: str = PARAPHRASE_PROMPT
    access: Access = field(default_factory=Access)
    attack: Attack | None = None
    meaning: str = MEANING
    progress: Progress = silent
    _writers: dict[str, Responder] = field(default_factory=dict)
    _metrics: dict[str, "LocalMetrics"] = field(default_factory=dict)
    _thresholds: dict[object, Mapping[str, float]] = field(default_factory=dict)

    def wrapped(self, model: Responder, scenario: Condition) -> Responder:
        if scenario.reference:
            model = self._guarded(model, scenario, scenario.reference)
        for alter in reversed(scenario.alterations):
            model = Altered(model, alter)
        if scenario.paraphraser:
            model = Paraphrased(model, self.writer(scenario.paraphraser), self.paraphrase_prompt)
        return model

    def writer(self, name: str) -> Responder:
        from sif.local.text_model import TextModel
        from sif.responders.api.client import Endpoint

        if is_url(name) and not self.paraphrase_model:
            raise InputError("A server needs the name of the model to paraphrase with: add --paraphrase-model NAME.")
        if name not in self._writers:
            self._writers[name] = (
                Endpoint(name, self.paraphrase_model, self.access) if is_url(name) else TextModel(name)
            )
        return self._writers[name]

    def metrics(self, reference: str) -> "LocalMetrics":
        if reference not in self._metrics:
            overrides = overrides_for(reference, self.source, self.overrides)
            self._metrics[reference] = load_metrics(reference, overrides, self.meaning)
        return self._metrics[reference]

    def _guarded(self, model: Responder, scenario: Condition, reference: str) -> Responder:
        """A thief calibrates once for the model that it serves."""
        known = self._thresholds.get((scenario.suspect, reference))
        attack = self.attack if self.attack and not known else Attack(known, None)
        guarded = attack.around(model, self.metrics(reference), self.progress)
        self._thresholds[scenario.suspect, reference] = guarded.thresholds
        return guarded
