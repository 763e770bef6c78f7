"""All that a condition wraps around its model: the attack, alterations of the query, and a paraphraser."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sif.conditions.alterations import Altered
from sif.conditions.paraphrase import PARAPHRASE_PROMPT, Paraphrased
from sif.conditions.parsing import Condition
from sif.errors import InputError
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.responders.base import Responder
from sif.sda.attack import MEANING, Attack, load_metrics
from sif.verification.suspect import is_url

if TYPE_CHECKING:
    from sif.sda.metrics import LocalMetrics


@dataclass
class ConditionBuilder:
    """What conditions need besides their model. Each writer and reference loads once."""

    source: str
    overrides: Mapping[str, Any]  # of the source's processor
    paraphrase_model: str | None = None
    paraphrase_prompt: str = PARAPHRASE_PROMPT
    access: Access = field(default_factory=Access)
    attack: Attack | None = None
    meaning: str = MEANING
    progress: Progress = silent
    _writers: dict[str, Responder] = field(default_factory=dict)
    _metrics: dict[str, "LocalMetrics"] = field(default_factory=dict)
    _thresholds: dict[object, Mapping[str, float]] = field(default_factory=dict)

    def wrapped(self, model: Responder, condition: Condition) -> Responder:
        """The model as it answers under the condition."""
        if condition.reference:
            model = self._guarded(model, condition, condition.reference)
        for alter in reversed(condition.alterations):
            model = Altered(model, alter)
        if condition.paraphraser:
            model = Paraphrased(model, self.writer(condition.paraphraser), self.paraphrase_prompt)
        return model

    def writer(self, name: str) -> Responder:
        """The text model or the server that paraphrases."""
        if name not in self._writers:
            self._writers[name] = self._open_writer(name)
        return self._writers[name]

    def metrics(self, reference: str) -> "LocalMetrics":
        """The attack's reference model, and its readings."""
        if reference not in self._metrics:
            self._metrics[reference] = load_metrics(reference, self.overrides_for(reference), self.meaning)
        return self._metrics[reference]

    def overrides_for(self, name: str) -> dict[str, Any]:
        """What another model gets of the source's processor overrides."""
        from sif.local import processors

        return processors.overrides_for(name, self.source, self.overrides)

    def _open_writer(self, name: str) -> Responder:
        if not is_url(name):
            from sif.local.text_model import TextModel

            return TextModel(name)
        from sif.responders.api.client import Endpoint

        if not self.paraphrase_model:
            raise InputError("A server needs the name of the model to paraphrase with: add --paraphrase-model NAME.")
        return Endpoint(name, self.paraphrase_model, self.access)

    def _guarded(self, model: Responder, condition: Condition, reference: str) -> Responder:
        """A thief calibrates once for the model that it serves."""
        known = self._thresholds.get((condition.suspect, reference))
        attack = self.attack if self.attack and not known else Attack(known, None)
        guarded = attack.around(model, self.metrics(reference), self.progress)
        self._thresholds[condition.suspect, reference] = guarded.thresholds
        return guarded
