"""Every recipe's settings, by name. They need no torch; the methods that use them are in `sif.making.methods`."""

from collections.abc import Mapping
from typing import Any

from sif.errors import InputError
from sif.recipes import baselines, watermarks
from sif.recipes.base import RECIPES, Effort, Recipe

__all__ = ["RECIPES", "Effort", "Recipe", "baselines", "build_recipe", "recipe_named", "watermarks"]


def recipe_named(name: str) -> type[Recipe]:
    """The recipe of this name, in any case."""
    if name.lower() not in RECIPES:
        raise InputError(f"There is no recipe {name!r}: choose from {', '.join(sorted(RECIPES))}.")
    return RECIPES[name.lower()]


def build_recipe(name: str, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with these settings, and today's defaults for the rest."""
    return recipe_named(name).of(settings)
