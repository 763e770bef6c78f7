"""What a study is run on: the model, the methods, the suspects, the data and the sizes."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sif.changes import Training
from sif.conditions.parsing import PARAPHRASER
from sif.errors import InputError
from sif.files import read_text
from sif.sda.attack import MEANING, REFERENCE
from sif.settings import Settings

MAX_PLAN_BYTES = 1_000_000


class Dataset(Settings):
    """Rows to fetch with the `datasets` library, and the names of their columns."""

    dataset: str
    config: str | None = None
    split: str = "train"
    image: str = "image"
    question: str = "question"
    answer: str = "answer"
    limit: int | None = Field(None, ge=1)


Data = Path | Dataset


class Finetune(Settings):
    data: Data
    lora: bool = False
    train_vision: bool = False
    training: Training = Training.of({})


class Plan(Settings):
    model: str
    photos: Data | None = None
    prompts: Path | None = None
    processor: dict[str, Any] = {}
    methods: list[str] = Field([], description="recipes; by default those of the paper's table, and ours")
    settings: dict[str, dict[str, Any]] = Field({}, description="by method; `count` may be among them")
    count: int = Field(200, ge=1)
    steps: int | None = Field(None, ge=1)
    repeats: int = Field(1, ge=1, le=100)
    seed: int = 0
    batch: int = 8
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


def read_plan(path: Path) -> dict[str, Any]:
    """The fields of a TOML file. Its paths are relative to it, and so are models' folders that begin with a dot."""
    try:
        fields = tomllib.loads(read_text(path, MAX_PLAN_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML ({error}): correct it.") from None

    def anchored(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: inner if key in ("processor", "settings") else anchored(key, inner) for key, inner in value.items()
            }
        if isinstance(value, list):
            return [anchored(name, inner) for inner in value]
        if isinstance(value, str) and value.startswith("model:."):
            return f"model:{path.parent.resolve() / value.removeprefix('model:')}"
        if isinstance(value, str) and (
            name in ("photos", "prompts", "traffic", "data") or value.startswith(("./", "../"))
        ):
            return str(path.parent.resolve() / Path(value).expanduser())
        return value

    return dict(anchored("", fields))


def plan_of(fields: Mapping[str, Any]) -> Plan:
    if "model" not in fields:
        raise InputError("A study needs a model: give --model, --plan or --quick.")
    return Plan.of(fields)
