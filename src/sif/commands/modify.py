"""Save a quantised, pruned, noised or fine-tuned copy of a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sif.changes import TRAINING, Change, Training
from sif.errors import InputError, require_extra
from sif.files import StrPath, check_new_folder
from sif.progress import Progress, silent


def modify(
    model: StrPath,
    change: str,
    out: StrPath,
    *,
    data: StrPath | None = None,
    train_vision: bool = False,
    settings: Mapping[str, Any] | None = None,
    processor: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Path:
    """Write a checkpoint that plain transformers loads. It appears whole, and never over anything else."""
    require_extra("local", "sif modify")
    parsed = Change.parse(change)
    training = Training.of(settings or {})
    folder = Path(out).absolute()
    if parsed.kind in TRAINING and data is None:
        raise InputError(f"{parsed.kind} needs examples: give a table of image, question and answer with --data.")
    if parsed.kind not in TRAINING and (data or train_vision or settings or processor):
        raise InputError("--data, --train-vision, --setting and --processor are for finetune and lora: leave them out.")
    check_new_folder(folder)
    if data is None:
        from sif.local.modify import save_changed

        save_changed(os.fspath(model), parsed, folder, seed)
    else:
        from sif.local.finetune import save_finetuned

        save_finetuned(
            os.fspath(model),
            Path(data),
            folder,
            training,
            use_lora=parsed.kind == "lora",
            vision=train_vision,
            overrides=processor,
            seed=seed,
            progress=progress,
        )
    return Path(out)
