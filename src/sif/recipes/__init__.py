"""Every recipe, by name."""

from collections.abc import Mapping
from typing import Any

from sif.errors import InputError
from sif.recipes.baselines import PLA, RNA, Baseline, CroPA, DiverseInputs, Instruction, Ordinary, ProFLingo
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe, WatermarkRecipe

Recipe = WatermarkRecipe | Baseline

KINDS: list[type[Recipe]] = [
    DefaultRecipe,
    PaperRecipe,
    Ordinary,
    DiverseInputs,
    CroPA,
    RNA,
    PLA,
    ProFLingo,
    Instruction,
]


def recipe_named(name: str) -> type[Recipe]:
    kind = next((kind for kind in KINDS if kind.name == name.lower()), None)
    if kind is None:
        raise InputError(f"There is no recipe {name!r}: choose from {', '.join(kind.name for kind in KINDS)}.")
    return kind


def build_recipe(name: str, settings: Mapping[str, Any]) -> Recipe:
    return recipe_named(name).of(settings)
