"""What a study is run on: the model, the methods, the suspects, the data and the sizes."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from sif.changes import Training
from sif.conditions.parsing import PARAPHRASER
from sif.detection.records import NO_BASE
from sif.errors import InputError
from sif.files import read_text
from sif.recipes import recipe_named
from sif.sda.attack import MEANING, REFERENCE
from sif.settings import Settings
from sif.studies.data import Data

MAX_PLAN_BYTES = 1_000_000
PATH_FIELDS = ("photos", "prompts", "traffic", "data")


class Finetune(Settings):
    """A copy of the source that a study trains, as `sif modify` would."""

    data: Data
    lora: bool = False
    train_vision: bool = False
    training: Training = Training.of({})


class Plan(Settings):
    """Everything that a study needs. docs/studies.md describes each field."""

    model: str
    base: str = NO_BASE  # the paper declares none
    photos: Data | None = None
    prompts: Path | None = None
    processor: dict[str, Any] = {}
    methods: list[str] = Field([], description="recipes; by default those of the paper's table, and ours")
    settings: dict[str, dict[str, Any]] = Field({}, description="by method; `count` may be among them")
    count: int = Field(200, ge=1)
    steps: int | None = Field(None, ge=1)
    repeats: int = Field(1, ge=1, le=100)
    seed: int = 0
    batch: int | None = None
    workers: int | None = None
    ray: str | None = None
    controls: list[str] = []
    suspects: dict[str, str] = Field({"4-bit": "4bit", "8-bit": "8bit"}, description="conditions, by column")
    finetunes: dict[str, Finetune] = {}
    paraphraser: str = PARAPHRASER
    reference: str = REFERENCE
    meaning: str = MEANING
    traffic: Data | None = None
    calibration_queries: int = Field(1000, ge=1)
    held_out_queries: int = Field(500, ge=1)
    judge: str | None = None
    judge_model: str | None = None
    judge_key_env: str | None = None
    rhos: list[Annotated[float, Field(ge=0)]] = [0, 0.1, 0.5, 1]
    budgets: list[int] = [2, 4, 8, 16, 32]
    step_counts: list[int] = [200, 400, 600, 800, 1000]
    published: str = Field("LLaVA-1.5-7B", pattern="^(LLaVA-1.5-7B|Qwen2.5-VL-7B)$")

    @field_validator("methods")
    @classmethod
    def _name_methods(cls, spellings: list[str]) -> list[str]:
        return list(dict.fromkeys(recipe_named(spelling).name for spelling in spellings))

    @field_validator("settings")
    @classmethod
    def _name_settings(cls, settings: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return _by_recipe(settings)


def read_plan(path: Path) -> dict[str, Any]:
    """The fields of a TOML file. Its paths are relative to it, and so are models' folders that begin with a dot."""
    try:
        fields = tomllib.loads(read_text(path, MAX_PLAN_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML ({error}): correct it.") from None
    return dict(_anchored(path.parent.resolve(), "", fields))


def _anchored(folder: Path, name: str, value: Any) -> Any:
    """A field's value, with each path in it taken from `folder`."""
    if name in ("processor", "settings"):
        return value
    if isinstance(value, dict):
        return {key: _anchored(folder, key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_anchored(folder, name, inner) for inner in value]
    if not isinstance(value, str):
        return value
    if value.startswith("model:."):
        return f"model:{folder / value.removeprefix('model:')}"
    is_path = name in PATH_FIELDS or value.startswith(("./", "../", ".\\", "..\\"))
    return str(folder / Path(value).expanduser()) if is_path else value


def plan_of(fields: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Plan:
    """The plan with these fields, and with `options` in place of any that they overlap."""
    options = options or {}
    merged = {**fields, **options}
    if "model" not in merged:
        raise InputError("A study needs a model: give --model, --plan or --quick.")
    settings = _by_recipe(fields.get("settings", {}))
    for own in settings.values():
        for name in options.keys() & {"count", "steps"}:  # as options, these are for every method
            own.pop(name, None)
    for recipe, own in _by_recipe(options.get("settings", {})).items():
        settings[recipe] = settings.get(recipe, {}) | own
    return Plan.of(merged | {"settings": settings})


def _by_recipe(settings: Any) -> dict[str, dict[str, Any]]:
    """Settings under each recipe's own name, however it was spelled."""
    if not (isinstance(settings, Mapping) and all(isinstance(own, Mapping) for own in settings.values())):
        raise InputError("A study's settings are by recipe: write them as settings.pla.steps = 100.")
    merged: dict[str, dict[str, Any]] = {}
    for spelling, own in settings.items():
        count = own.get("count", 1)
        if not isinstance(count, int) or count < 1:
            raise InputError(f"The count of {spelling} is {count!r}: give a whole number above 0.")
        merged.setdefault(recipe_named(spelling).name, {}).update(own)
    return merged
