"""The folder that studies share. Whatever is costly is made once, and found again by what it was made from."""

import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sif.commands.calibrate import calibrate
from sif.commands.make import make
from sif.commands.modify import modify
from sif.conditions.builder import ConditionBuilder
from sif.conditions.models import load_model, model_digest
from sif.conditions.parsing import Condition, parse_conditions
from sif.conditions.runner import is_served
from sif.detection.detector import Detector, detector_for
from sif.detection.records import NO_BASE
from sif.digests import short_digest
from sif.errors import InputError
from sif.inputs.prompts import BUNDLED, read_prompts
from sif.local.seeding import seeded
from sif.progress import Progress, silent
from sif.recipes import build_recipe, recipe_named
from sif.responders.asking import answers_to
from sif.responders.base import Query, Responder
from sif.store.controls import control_folder
from sif.store.sets import MANIFEST, FingerprintSet
from sif.studies import json_cache
from sif.studies.data import Data, as_files, photos_digest, table_digest
from sif.studies.plan import Plan
from sif.verification.asking import query_for

FINETUNE = "finetuned:"  # before a name from the plan, as a condition


@dataclass(frozen=True)
class StudySet:
    """One method's set, with the plan's base and controls, and no others."""

    method: str
    repeat: int
    fingerprints: FingerprintSet = field(repr=False)
    detector: Detector = field(repr=False)
    seconds: float  # that `make` took, in the run that finished it

    def queries(self) -> Iterator[Query]:
        """Each trigger's query, in order."""
        return (query_for(self.fingerprints, index) for index in range(len(self.fingerprints.triggers)))

    @property
    def prompts(self) -> list[str]:
        """Each trigger's prompt, in order."""
        return [trigger.prompt for trigger in self.fingerprints.triggers]


class Terms(NamedTuple):
    """How many triggers a method gets, and all its settings."""

    triggers: int
    settings: dict[str, Any]


class Answered(NamedTuple):
    """A suspect's answers in order, and the time that they took."""

    answers: list[str]
    seconds: float


class StudyCache:
    """Makes a plan's sets, changed models and answers on demand, and keeps them in a folder."""

    def __init__(self, plan: Plan, folder: Path, progress: Progress = silent) -> None:
        self.plan = plan
        self.folder = folder.resolve()
        self.progress = progress
        self.builder = ConditionBuilder(plan.model, plan.processor, meaning=plan.meaning, progress=progress)
        self._digest_of = cache(model_digest)  # it reads every weight
        self._loaded: dict[object, Responder] = {}  # at most one suspect, as the next needs the memory

    def path_for(self, kind: str, made_from: Any) -> Path:
        """Where a JSON result of this kind is kept."""
        return self.folder / kind / f"{short_digest(made_from)}.json"

    def cached(self, kind: str, made_from: Any, work: Callable[[], Any]) -> Any:
        """The JSON result of `work`, which is done only if nothing was `made_from` the same before."""
        return json_cache.cached(self.path_for(kind, made_from), work)

    def files_of(self, data: Data, columns: tuple[str, ...] = ()) -> Path:
        """The plan's data as a folder of photos or, with `columns` besides the image, as a table."""
        return as_files(data, self.folder / "data", columns)

    @cached_property
    def photos(self) -> Path | None:
        """The folder that triggers are made from."""
        return self.files_of(self.plan.photos) if self.plan.photos else None

    @cached_property
    def _inputs(self) -> list[Any]:
        """What every set is made from. A set records its models' names, so those count as well as the contents."""
        plan = self.plan
        photos = photos_digest(self.photos) if self.photos else None
        prompts = read_prompts(plan.prompts or BUNDLED)
        models = [plan.model] if plan.base.lower() == NO_BASE else [plan.model, plan.base]
        return [[[name, self._digest_of(name)] for name in models], plan.processor, photos, prompts]

    def terms(self, method: str, changes: Mapping[str, Any]) -> Terms:
        """What the plan gives a method, with `changes` to its settings."""
        plan = self.plan
        steps = {"steps": plan.steps} if plan.steps else {}
        given = steps | plan.settings.get(method, {}) | dict(changes)
        count = given.pop("count", plan.count)
        recipe = build_recipe(method, given)
        if recipe.most_triggers is not None:
            count = min(count, recipe.most_triggers)
        return Terms(count, recipe.model_dump(mode="json"))

    def study_set(self, method: str, repeat: int = 0, **changes: Any) -> StudySet:
        """The method's set for one repeat, made and calibrated if it has not been."""
        terms = self.terms(method, changes)
        seed = self.plan.seed + repeat
        made_from = [self._inputs, method, terms, seed]
        folder = self.folder / "sets" / f"{method}-{short_digest(made_from)}"
        if not (folder / MANIFEST).exists():  # it may have been deleted
            self.path_for("made", made_from).unlink(missing_ok=True)
        seconds = self.cached("made", made_from, lambda: self._make(method, terms, seed, folder))
        fingerprints = FingerprintSet.open(folder)
        if recipe_named(method).has_bound:  # a baseline's targets need no control
            for control in self.plan.controls:
                self._calibrate(fingerprints, control)
        detector = with_controls(fingerprints.detector(), self.plan.controls)
        return StudySet(method, repeat, fingerprints, detector, seconds)

    def _make(self, method: str, terms: Terms, seed: int, folder: Path) -> float:
        """Make or finish a set, and return the seconds that this took."""
        plan = self.plan
        uses_workers = recipe_named(method).uses_workers
        self._loaded.clear()
        began = time.perf_counter()
        make(
            plan.model,
            self.photos,
            folder,
            count=terms.triggers,
            recipe=method,
            settings=terms.settings,
            seed=seed,
            base=plan.base,
            prompts=plan.prompts,
            processor=plan.processor,
            batch=plan.batch,
            workers=plan.workers if uses_workers else None,
            ray=plan.ray if uses_workers else None,
            progress=self.progress,
        )
        return time.perf_counter() - began

    def _calibrate(self, fingerprints: FingerprintSet, control: str) -> None:
        """Have the control answer the set, in place of any other model that once had its name."""
        contents = self._digest_of(control)
        record = self.path_for("controls", [fingerprints.manifest.id, control])
        stored = [each for each in fingerprints.controls() if each.who.name == control]
        if json_cache.cached(record, lambda: contents) != contents:
            for outdated in stored:
                shutil.rmtree(control_folder(fingerprints.folder, outdated.who))
            json_cache.store(record, contents)
        elif any(len(each.answers) == len(fingerprints.triggers) for each in stored):
            return
        self._loaded.clear()
        calibrate(fingerprints.folder, control, processor=self.builder.overrides_for(control), progress=self.progress)

    def check(self, name: str) -> None:
        """Refuse a bad condition now, before any set is made."""
        for condition in [] if name.startswith(FINETUNE) else parse_conditions([name]):
            if is_served(condition):
                raise InputError(f"A study's suspects are checkpoints: measure {name} with `sif stress` instead.")
            if condition.model:
                self._digest_of(condition.model)

    def conditions(self, name: str, source: str) -> list[Condition]:
        """What a column's condition stands for. A fine-tune from the plan is trained on first use."""
        if not name.startswith(FINETUNE):
            return parse_conditions([name])
        return parse_conditions([f"model:{self._finetuned(name.removeprefix(FINETUNE), source)}"])

    def _finetuned(self, name: str, source: str) -> Path:
        plan = self.plan
        finetune = plan.finetunes[name]
        table = self.files_of(finetune.data, ("question", "answer"))
        how = finetune.model_dump(mode="json", exclude={"data"})
        made_from = [self._digest_of(source), table_digest(table), how, plan.processor, plan.seed]
        copy = self.folder / "models" / f"finetune-{short_digest(made_from)}"
        if not copy.exists():
            self._loaded.clear()
            modify(
                source,
                "lora" if finetune.lora else "finetune",
                copy,
                data=table,
                train_vision=finetune.train_vision,
                settings=finetune.training.model_dump(),
                processor=plan.processor,
                seed=plan.seed,
                progress=self.progress,
            )
        return copy

    def answers(self, study_set: StudySet, condition: Condition) -> list[str]:
        """The answers to a set under a condition. The set itself holds those of the source and the controls."""
        fingerprints = study_set.fingerprints
        if condition.name == "source":
            return [trigger.source_answer for trigger in fingerprints.triggers]
        for control in study_set.detector.evidence.controls:
            if condition.name == f"model:{control.who.name}":
                return control.answers
        return self.ask(fingerprints.manifest.id, study_set.queries(), condition, fingerprints.source).answers

    def ask(self, about: Any, queries: Iterable[Query], condition: Condition, source: str) -> Answered:
        """Ask `source` under a condition, once. `about` tells these queries from others."""
        plan = self.plan

        def work() -> Answered:
            responder = self.builder.wrapped(self._suspect(condition, source), condition)
            began = time.perf_counter()
            with seeded(plan.seed, about, condition.name):
                answers = answers_to(responder, queries)
            return Answered(answers, time.perf_counter() - began)

        models = [condition.model or source, condition.paraphraser, condition.reference]
        contents = [self._digest_of(name) for name in models if name]
        made_from = [about, condition.name, contents, plan.processor, plan.seed]
        return Answered(*self.cached("answers", made_from, work))

    def _suspect(self, condition: Condition, source: str) -> Responder:
        model = condition.model or source
        key = (model, condition.suspect)
        if key not in self._loaded:
            self._loaded.clear()
            overrides = self.builder.overrides_for(model)
            self._loaded[key] = load_model(condition, source, overrides, self.plan.seed, self.folder / "models")
        return self._loaded[key]


def with_controls(detector: Detector, names: Collection[str]) -> Detector:
    """The detector, as if only these controls and the source's relatives had answered."""
    controls = [control for control in detector.evidence.controls if control.related or control.who.name in names]
    return detector_for(detector.evidence.model_copy(update={"controls": controls}), detector.tokenizer)
