"""Starting a set, or taking one up again on the terms that it was made on."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.detection.records import Identity, Rule, TargetRule
from sif.detection.watermark import load_tokenizer
from sif.digests import sha256
from sif.errors import InputError, require_extra
from sif.files import visible_entries
from sif.inputs.prompts import read_prompts
from sif.recipes import build_recipe, recipe_named
from sif.recipes.baselines import Baseline, Instruction
from sif.store.sets import (
    MANIFEST,
    MASTER_KEY,
    FingerprintSet,
    Making,
)
from sif.store.triggers import TOKENIZER

if TYPE_CHECKING:
    from sif.making.executor import Executor


@dataclass(frozen=True)
class ExecutorConfig:
    """Where the source runs."""

    batch: int
    workers: int | None
    ray: str | None
    gpus: int  # for each worker

    def __post_init__(self) -> None:
        if min(self.batch, self.gpus, 1 if self.workers is None else self.workers) < 1:
            raise InputError("--batch, --workers and --gpus must be at least 1.")
        if self.uses_ray:
            require_extra("ray", "sif make with workers")

    @property
    def uses_ray(self) -> bool:
        return bool(self.ray) or (self.workers or 1) > 1

    def executor(self, name: str, overrides: Mapping[str, Any] | None) -> AbstractContextManager["Executor"]:
        from sif.making.executor import LocalExecutor
        from sif.making.ray_executor import ray_workers

        if self.uses_ray:
            return ray_workers(name, overrides, self.batch, self.workers, self.ray, self.gpus)
        return nullcontext(LocalExecutor(name, overrides, self.batch))


def check_out(folder: Path) -> None:
    names = {path.name for path in visible_entries(folder)}
    cut_short = names in (set(), {MASTER_KEY}, {MASTER_KEY, TOKENIZER})
    if folder.is_file() or not (cut_short or MANIFEST in names):
        raise InputError(f"{folder} is not empty, and has no {MANIFEST} of a set: choose another --out.")


def terms_asked_for(
    stored: Making | None,
    model: str,
    recipe: str | None,
    settings: Mapping[str, Any],
    seed: int | None,
    prompts: list[str] | None,
    count: int | None,
) -> Making:
    """What was asked for, with the gaps filled from the stored set or the defaults."""
    name = recipe_named(recipe or (stored.recipe if stored else "default")).name
    if name == Instruction.name and count:  # all its secrets are trained at once, so the set cannot grow
        settings = {**settings, "secrets": count}
    inherited = stored.settings if stored and stored.recipe == name else {}
    return Making(
        source=Identity(kind="model", name=model),
        recipe=name,
        settings=build_recipe(name, inherited | dict(settings)).model_dump(mode="json"),
        seed=seed if seed is not None else stored.seed if stored else 0,
        prompts=prompts or (stored.prompts if stored else read_prompts()),
    )


def refuse_change(stored: FingerprintSet, making: Making) -> None:
    def terms(making: Making) -> dict[str, Any]:
        model = {"another model": making.source.weights, "other processor settings": making.source.settings}
        values = {"recipe": making.recipe, "seed": making.seed} | making.settings
        return (
            model
            | {"other prompts": making.prompts}
            | {f"another {name!r} setting": value for name, value in values.items()}
        )

    old, new = terms(stored.manifest.making), terms(making)
    for term, value in old.items():
        if new.get(term) != value:
            was = f" ({value}, not {new.get(term)})" if term.endswith("setting") and not isinstance(value, list) else ""
            raise InputError(f"{stored.folder} was made with {term}{was}: use the same, or choose another --out.")


@contextmanager
def open_set(
    folder: Path,
    stored: FingerprintSet | None,
    making: Making,
    processor: Mapping[str, Any] | None,
    key: bytes | None,
    config: ExecutorConfig,
) -> Iterator[tuple[FingerprintSet, "Executor"]]:
    """Load the source, and open the set. One that is not begun may still change its settings."""
    begun = stored if stored and stored.is_begun else None
    inherited = begun.manifest.making.source.settings if begun else None
    with config.executor(making.source.name, processor or inherited) as executor:
        making, tokenizer = making.model_copy(update={"source": executor.source.identity}), executor.source.tokenizer
        if begun:
            refuse_change(begun, making)
            if not begun.tokenizer.get_vocab().items() <= load_tokenizer(tokenizer).get_vocab().items():
                raise InputError(f"{folder} was made with another tokenizer: use the same, or choose another --out.")
        if not (stored and (begun or stored.manifest.making == making)):
            stored = FingerprintSet.create(folder, making, _rule(making, sha256(tokenizer)), tokenizer, key)
        yield stored, executor


def _rule(making: Making, tokenizer: str) -> Rule | TargetRule:
    recipe = build_recipe(making.recipe, making.settings)
    if isinstance(recipe, Baseline):
        return TargetRule(max_tokens=recipe.max_tokens, tokenizer=tokenizer)
    return Rule(gamma=recipe.gamma, counts=recipe.counts, tokenizer=tokenizer)
