"""Save a quantised, pruned, noised or fine-tuned copy of a model."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sif.changes import TRAINING, Change, Training
from sif.errors import InputError, require_extra
from sif.files import StrPath
from sif.progress import Progress, silent

log = logging.getLogger(__name__)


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
    parsed, training, folder = Change.parse(change), Training.of(settings or {}), Path(out).absolute()
    if parsed.kind in TRAINING and data is None:
        raise InputError(f"{parsed.kind} needs examples: give a table of image, question and answer with --data.")
    if parsed.kind not in TRAINING and (data or train_vision or settings or processor):
        raise InputError("--data, --train-vision, --setting and --processor are for finetune and lora: leave them out.")
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{out} is not empty, and is never overwritten: choose another --out.")
    from sif.local.checkpoint import save_checkpoint, seeded
    from sif.local.modify import load_changed, load_unquantised
    from sif.local.vlm import VLM

    folder.parent.mkdir(parents=True, exist_ok=True)
    with seeded(seed):
        if data is None:
            changed, its_processor = load_changed(os.fspath(model), parsed)
        else:
            from sif.local.finetune import finetune, read_examples

            examples = read_examples(Path(data))
            if len(examples) * training.epochs < training.warmup * training.batch * training.accumulate:
                log.warning(
                    "Training ends before its %d warm-up steps do: consider --setting warmup=0.", training.warmup
                )
            changed, its_processor = load_unquantised(os.fspath(model), dtype="auto")
            vlm = VLM(changed, its_processor, processor)
            finetune(vlm, examples, training, parsed.kind == "lora", train_vision, progress)
    save_checkpoint(changed, its_processor, folder)
    return Path(out)
