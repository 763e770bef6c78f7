"""Settings are described once, in their fields. Run this file to write the tables of docs/recipes.md again."""

import json
from pathlib import Path

from sif.recipes import RECIPES
from sif.recipes.baselines import Ordinary
from sif.studies.markdown import table

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


def meaning(kind, name):
    fields = (getattr(parent, "model_fields", {}).get(name) for parent in kind.__mro__)
    return next(field.description for field in fields if field and field.description)


def settings_table(kind):
    efforts = {effort: kind.of(kind.at_effort(effort)) for effort in kind.efforts} or {"Default": kind()}
    inherited = Ordinary.model_fields if Ordinary in kind.__bases__ else {}
    rows = []
    for name in kind.model_fields:
        if name not in inherited and name != "pairs":
            values = [json.dumps(getattr(recipe, name), ensure_ascii=False) for recipe in efforts.values()]
            rows.append([f"`{name}`", *values, meaning(kind, name)])
    return table([f"`{kind.name}`" + (", beside `ordinary`'s" if inherited else ""), *efforts, "Meaning"], rows)


def tables():
    kinds = sorted(RECIPES.values(), key=lambda kind: (not kind.efforts, not kind.has_bound))
    return "\n\n".join(map(settings_table, kinds)) + "\n"


def test_the_manual_has_every_setting_as_it_is():
    assert PAGE.read_text(encoding="utf-8").endswith(tables())


if __name__ == "__main__":
    text, _, _ = PAGE.read_text(encoding="utf-8").partition("| `default` |")
    PAGE.write_text(text + tables(), encoding="utf-8")
