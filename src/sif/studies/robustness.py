"""The studies of what a set survives, and of whom it spares: Tables 2, 4, 5, 6, 8 and 9, and Figure 5."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sif.conditions.parsing import parse_conditions
from sif.errors import InputError
from sif.recipes import recipe_named
from sif.studies.cache import FINETUNE, StudyCache, StudySet, with_controls
from sif.studies.measurement import FMR, Measurement, scored

Rows = Mapping[str, tuple[str, dict[str, Any]]]  # by label: a method, and the settings that this row changes
LAYERS = {"attention": "attention", "MLP": "mlp", "both": "both"}


def study_sets(cache: StudyCache, rows: Rows) -> list[tuple[str, StudySet]]:
    """Each row's label with its set, once for each repeat."""
    for method, changes in rows.values():  # a bad setting should not wait for the first sets
        cache.terms(method, changes)
        if recipe_named(method).has_bound and not cache.plan.controls:
            raise InputError(
                "This study needs unrelated models, to set a watermark's thresholds: "
                "give --control, or `controls` in the plan."
            )
    return [
        (row, cache.study_set(method, repeat, **changes))
        for row, (method, changes) in rows.items()
        for repeat in range(cache.plan.repeats)
    ]


def as_rows(methods: Sequence[str]) -> Rows:
    """A row for each method, with the plan's settings."""
    return {method: (method, {}) for method in methods}


def grid(cache: StudyCache, rows: Rows, columns: Mapping[str, str]) -> Iterator[Measurement]:
    """Each row's sets under each column's condition, a column at a time, so that each suspect loads once."""
    for name in columns.values():
        cache.check(name)
    made = study_sets(cache, rows)
    for done, (column, name) in enumerate(columns.items()):
        cache.progress("Measuring", done, len(columns))
        for row, study_set in made:
            fingerprints = study_set.fingerprints
            if fingerprints.marked_model.exists() and "model:" in name:  # that model comes from the unmarked one
                yield Measurement(table=FMR, row=row, column=column, repeat=study_set.repeat, value=None)
                continue
            rounds = [cache.answers(study_set, condition) for condition in cache.conditions(name, fingerprints.source)]
            yield from scored(study_set, row, column, rounds, name)


def _changed_models(cache: StudyCache) -> dict[str, str]:
    return {"Source": "source"} | cache.plan.suspects | {name: FINETUNE + name for name in cache.plan.finetunes}


def modifications(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 2: quantised and fine-tuned copies."""
    return grid(cache, as_rows(methods), _changed_models(cache))


def variations(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 4: changes to the answers and to the images."""
    columns = {
        "Paraphrase": f"paraphrase:{cache.plan.paraphraser}",
        "Sampling": "sampling",
        "JPEG": "jpeg:85",
        "Resize": "resize:224",
    }
    return grid(cache, as_rows(methods), columns)


def weights(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 8: pruning and weight noise, by kind of layer."""
    kinds = {"Pruning": "prune", "Noise": "noise"}
    columns = {
        f"{kind}, {part}": f"{change}:{layers}" for kind, change in kinds.items() for part, layers in LAYERS.items()
    }
    return grid(cache, as_rows(methods), columns)


def noise(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 9: noise on the pixels."""
    columns = {
        f"{kind.title()} {size}": f"{kind}:{size}" for kind in ("uniform", "gaussian") for size in (0.02, 0.04, 0.06)
    }
    return grid(cache, as_rows(methods), columns)


def rfo(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 6: a row for each size of RFO's shift, for the methods that have one."""
    rows: dict[str, tuple[str, dict[str, Any]]] = {}
    for method in methods:
        if "rho" in cache.terms(method, {}).settings:
            rows |= {f"{method}, ρ = {rho:g}": (method, {"rho": rho}) for rho in cache.plan.rhos}
        else:
            rows |= as_rows([method])
    return grid(cache, rows, _changed_models(cache))


def budget(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Figure 5: each method by its budget, and by its number of steps."""
    sweeps = {"budget": ("ε", cache.plan.budgets), "steps": ("steps", cache.plan.step_counts)}
    for setting, (name, values) in sweeps.items():
        for method in methods:
            rows = {f"{name} = {value}": (method, {setting: value}) for value in values}
            for each in grid(cache, rows, _changed_models(cache)):
                place = {"table": f"{each.table}, by {name}", "row": f"{method}, {each.column}", "column": each.row}
                yield each.model_copy(update=place)


def reliability(cache: StudyCache, methods: Sequence[str]) -> Iterator[Measurement]:
    """Table 5: each unrelated model against the thresholds of the others. Against its own it could never match."""
    controls = cache.plan.controls
    if len(set(controls)) < 2:
        raise InputError("This study leaves each unrelated model out in turn: give --control at least twice.")
    made = study_sets(cache, as_rows(methods))
    for control in controls:
        (condition,) = parse_conditions([f"model:{control}"])
        for row, study_set in made:
            others = with_controls(study_set.detector, [name for name in controls if name != control])
            answers = cache.answers(study_set, condition)
            yield from scored(replace(study_set, detector=others), row, control, [answers], condition.name)
