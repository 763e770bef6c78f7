"""The folder that studies share. Whatever is costly is made once, and found again by what it was made from."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sif.commands.calibrate import calibrate
from sif.commands.make import make
from sif.commands.modify import modify
from sif.conditions.builder import ConditionBuilder, open_suspect, overrides_for
from sif.conditions.parsing import Condition, parse_conditions
from sif.detection.detector import Detector, detector_for
from sif.detection.records import Rule
from sif.digests import short_digest
from sif.errors import InputError
from sif.files import write_whole
from sif.inputs.prompts import BUNDLED, read_prompts
from sif.local.checkpoint import seeded
from sif.progress import Progress, silent
from sif.recipes import build_recipe
from sif.recipes.baselines import Instruction, ProFLingo
from sif.responders.base import Query, Responder
from sif.store.keys import write_key
from sif.store.sets import MANIFEST, FingerprintSet
from sif.studies.data import as_files
from sif.studies.plan import Plan
from sif.verification.asking import query_for

FINETUNE = "finetuned:"  # before a name from the plan, as a condition


@dataclass(frozen=True)
class StudySet:
    """One method's set, with the plan's controls and no others."""

    method: str
    repeat: int
    fingerprints: FingerprintSet = field(repr=False)
    detector: Detector = field(repr=False)
    seconds: float  # that `make` took, in the run that finished it

    def queries(self) -> Iterable[Query]:
        return (query_for(self.fingerprints, index) for index in range(len(self.fingerprints.triggers)))


class StudyCache:
    def __init__(self, plan: Plan, folder: Path, progress: Progress = silent) -> None:
        self.plan, self.folder, self.progress = plan, folder.resolve(), progress
        self.stage = ConditionBuilder(plan.model, plan.processor, meaning=plan.meaning, progress=progress)
        self._loaded: dict[object, Responder] = {}

    def kept(self, kind: str, recipe: Any, work: Callable[[], Any], afresh: bool = False) -> Any:
        """The JSON result of `work`, done only if it has not been for this `recipe`."""
        path = self.folder / kind / f"{short_digest(recipe)}.json"
        if afresh or not path.exists():
            write_whole(path, json.dumps(work()).encode())
        return json.loads(path.read_bytes())

    @cached_property
    def photos(self) -> Path | None:
        return as_files(self.plan.photos, self.folder / "data") if self.plan.photos else None

    def terms(self, method: str, changes: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
        """How many triggers the method gets, and all its settings."""
        plan = self.plan
        given = ({"steps": plan.steps} if plan.steps else {}) | plan.settings.get(method, {}) | dict(changes)
        count = given.pop("count", plan.count)
        recipe = build_recipe(method, given)
        if isinstance(recipe, ProFLingo | Instruction):
            count = min(count, len(recipe.pairs) if isinstance(recipe, ProFLingo) else recipe.secrets)
        return count, recipe.model_dump(mode="json")

    def study_set(self, method: str, repeat: int = 0, **changes: Any) -> StudySet:
        plan, (count, settings) = self.plan, self.terms(method, changes)
        prompts, seed = read_prompts(plan.prompts or BUNDLED), plan.seed + repeat
        terms = [plan.model, plan.processor, str(self.photos), prompts, method, settings, count, seed]
        folder = self.folder / "sets" / f"{method}-{short_digest(terms)}"

        def finish() -> float:
            self._loaded.clear()
            began = time.perf_counter()
            make(
                plan.model, self.photos, folder, count=count, recipe=method, settings=settings, seed=seed,
                base="none",
                key=self._key(seed), prompts=plan.prompts, processor=plan.processor, batch=plan.batch,
                workers=None if method == Instruction.name else plan.workers,
                ray=None if method == Instruction.name else plan.ray, progress=self.progress,
            )  # fmt: skip
            return time.perf_counter() - began

        seconds = self.kept("made", terms, finish)
        if not (folder / MANIFEST).exists():  # it was deleted
            finish()
        fingerprints = FingerprintSet.open(folder)
        detector = fingerprints.detector()
        answered = {control.who.name: len(control.answers) for control in detector.evidence.controls}
        for control in plan.controls if isinstance(fingerprints.rule, Rule) else ():
            if answered.get(control, 0) < count:
                overrides = overrides_for(control, plan.model, plan.processor)
                calibrate(folder, control, processor=overrides, progress=self.progress)
                detector = fingerprints.detector()
        return StudySet(method, repeat, fingerprints, with_controls(detector, plan.controls), seconds)

    def _key(self, seed: int) -> Path:
        """The sets of one repeat share a key, so that methods are compared on the same green lists."""
        path = self.folder / "keys" / f"{seed}.key"
        if not path.exists():
            write_key(path)
        return path

    def scenarios(self, condition: str, source: str) -> list[Condition]:
        """A fine-tune from the plan is trained on first use."""
        if not condition.startswith(FINETUNE):
            return parse_conditions([condition])
        tune = self.plan.finetunes[condition.removeprefix(FINETUNE)]
        terms = [source, tune.model_dump(mode="json"), self.plan.processor, self.plan.seed]
        copy = self.folder / "models" / f"finetune-{short_digest(terms)}"
        if not copy.exists():
            self._loaded.clear()
            modify(
                source, "lora" if tune.lora else "finetune", copy,
                data=as_files(tune.data, self.folder / "data", ("question", "answer")), train_vision=tune.train_vision,
                settings=tune.training.model_dump(), processor=self.plan.processor, seed=self.plan.seed,
                progress=self.progress,
            )  # fmt: skip
        return [Condition(f"model:{copy}", model=str(copy))]

    def answers(self, study_set: StudySet, scenario: Condition) -> list[str]:
        fingerprints = study_set.fingerprints
        if scenario.name == "source":
            return [trigger.source_answer for trigger in fingerprints.triggers]
        controls = {f"model:{control.who.name}": control.answers for control in study_set.detector.evidence.controls}
        return (
            controls.get(scenario.name)
            or self.ask(fingerprints.manifest.id, study_set.queries(), scenario, fingerprints.source)[0]
        )

    def ask(self, about: Any, queries: Iterable[Query], scenario: Condition, source: str) -> tuple[list[str], float]:
        """The answers in order, and the seconds that they took. `about` tells these queries from others."""
        plan = self.plan

        def work() -> tuple[list[str], float]:
            suspect = source if scenario.model is None else None, scenario.suspect
            if suspect not in self._loaded:
                self._loaded.clear()  # the next one needs the memory
                overrides = overrides_for(scenario.model or source, plan.model, plan.processor)
                self._loaded[suspect] = open_suspect(scenario, source, overrides, plan.seed, self.folder / "models")
            responder, began = self.stage.wrapped(self._loaded[suspect], scenario), time.perf_counter()
            with seeded(plan.seed, about, scenario.name):
                texts = {reply.index: reply.text or "" for reply in responder.answer(queries)}
            return [texts[index] for index in sorted(texts)], time.perf_counter() - began

        texts, seconds = self.kept("answers", [about, source, scenario.name, plan.processor, plan.seed], work)
        return texts, seconds

    def needs(self, name: str, what: str) -> Any:
        if not (value := getattr(self.plan, name)):
            raise InputError(f"This study needs {what}: give --{name.removesuffix('s')}, or `{name}` in the plan.")
        return value


def with_controls(detector: Detector, names: Sequence[str]) -> Detector:
    controls = [control for control in detector.evidence.controls if control.who.name in names]
    return detector_for(detector.evidence.model_copy(update={"controls": controls}), detector.tokenizer)
