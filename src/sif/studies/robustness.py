"""The studies of what a set survives, and of whom it spares: Tables 2, 4, 5, 6, 8 and 9, and Figure 5."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sif.conditions.parsing import parse_scenarios
from sif.errors import InputError
from sif.recipes import recipe_named
from sif.recipes.watermarks import WatermarkRecipe
from sif.studies.cache import FINETUNE, Specimen, Workshop, with_controls
from sif.studies.measurement import FMR, Measurement, scored

Rows = Mapping[str, tuple[str, dict[str, Any]]]  # by label: a method, and the settings that this row changes
LAYERS = {"attention": "attention", "MLP": "mlp", "both": "both"}


def specimens(shop: Workshop, rows: Rows) -> list[tuple[str, Specimen]]:
    for method, changes in rows.values():  # a bad setting should not wait for the first sets
        shop.terms(method, changes)
        if issubclass(recipe_named(method), WatermarkRecipe):
            shop.needs("controls", "unrelated models, to set a watermark's thresholds")
    repeats = range(shop.plan.repeats)
    return [(row, shop.specimen(method, at, **changes)) for row, (method, changes) in rows.items() for at in repeats]


def as_rows(methods: Sequence[str]) -> Rows:
    return {method: (method, {}) for method in methods}


def grid(shop: Workshop, rows: Rows, columns: Mapping[str, str]) -> Iterator[Measurement]:
    """Each row's sets under each column's condition, a column at a time, so that each suspect loads once."""
    parse_scenarios([condition for condition in columns.values() if not condition.startswith(FINETUNE)])
    made = specimens(shop, rows)
    for done, (column, condition) in enumerate(columns.items()):
        shop.progress("Measuring", done, len(columns))
        for row, specimen in made:
            if specimen.fingerprints.marked_model.exists() and "model:" in condition:  # made from the unmarked model
                yield Measurement(table=FMR, row=row, column=column, repeat=specimen.repeat, value=None)
                continue
            rounds = [shop.answers(specimen, each) for each in shop.scenarios(condition, specimen.fingerprints.source)]
            yield from scored(specimen, row, column, rounds, condition)


def _changed_models(shop: Workshop) -> dict[str, str]:
    return {"Source": "source"} | shop.plan.suspects | {name: FINETUNE + name for name in shop.plan.finetunes}


def modifications(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    return grid(shop, as_rows(methods), _changed_models(shop))


def variations(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    columns = {"Paraphrase": f"paraphrase:{shop.plan.paraphraser}", "Sampling": "sampling"}
    return grid(shop, as_rows(methods), columns | {"JPEG": "jpeg:85", "Resize": "resize:224"})


def weights(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    kinds = {"Pruning": "prune", "Noise": "noise"}
    columns = {
        f"{kind}, {part}": f"{change}:{layers}" for kind, change in kinds.items() for part, layers in LAYERS.items()
    }
    return grid(shop, as_rows(methods), columns)


def noise(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    columns = {
        f"{kind.title()} {size}": f"{kind}:{size}" for kind in ("uniform", "gaussian") for size in (0.02, 0.04, 0.06)
    }
    return grid(shop, as_rows(methods), columns)


def rfo(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    rows: dict[str, tuple[str, dict[str, Any]]] = {}
    for method in methods:
        if issubclass(recipe_named(method), WatermarkRecipe):
            rows |= {f"{method}, ρ = {rho:g}": (method, {"rho": rho}) for rho in shop.plan.rhos}
        else:
            rows |= as_rows([method])
    return grid(shop, rows, _changed_models(shop))


def budget(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    sweeps = {"budget": ("ε", shop.plan.budgets), "steps": ("steps", shop.plan.step_counts)}
    for setting, (name, values) in sweeps.items():
        for method in methods:
            rows = {f"{name} = {value}": (method, {setting: value}) for value in values}
            for each in grid(shop, rows, _changed_models(shop)):
                place = {"table": f"{each.table}, by {name}", "row": f"{method}, {each.column}", "column": each.row}
                yield each.model_copy(update=place)


def reliability(shop: Workshop, methods: Sequence[str]) -> Iterator[Measurement]:
    """Each unrelated model is held against the thresholds of the others: against its own it could never match."""
    controls = shop.plan.controls
    if len(set(controls)) < 2:
        raise InputError("This study leaves each unrelated model out in turn: give --control at least twice.")
    made = specimens(shop, as_rows(methods))
    for control in controls:
        (scenario,) = parse_scenarios([f"model:{control}"])
        for row, specimen in made:
            others = with_controls(specimen.case, [name for name in controls if name != control])
            yield from scored(
                replace(specimen, case=others), row, control, [shop.answers(specimen, scenario)], scenario.name
            )
