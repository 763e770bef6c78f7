"""Full and LoRA fine-tuning on images, questions and answers."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sif.changes import Training
from sif.errors import InputError, SifError
from sif.files import check_new_folder
from sif.inputs.photos import load_photo, photo_beside
from sif.inputs.tables import read_table
from sif.local.batches import is_out_of_memory
from sif.local.checkpoint import fetch, save_checkpoint
from sif.local.devices import best_precision
from sif.local.modify import load_to_change
from sif.local.seeding import seeded
from sif.local.training import lora, train
from sif.local.vlm import VLM
from sif.progress import Progress

log = logging.getLogger(__name__)

COLUMNS = ["image", "question", "answer"]


@dataclass(frozen=True)
class Example:
    """What the model is taught to answer about an image."""

    image: Path
    question: str
    answer: str


def read_examples(path: Path) -> list[Example]:
    """A table of `image`, `question` and `answer`. Images are relative to it, and are all checked before training."""
    examples = []
    checked: set[Path] = set()
    for row in read_table(path, COLUMNS):
        image, question, answer = (row.cells[name].strip().replace("\r\n", "\n") for name in COLUMNS)
        if not (image and question and answer):
            raise InputError(f"{path}, {row.place}, lacks an image, a question or an answer: fill it in, or delete it.")
        examples.append(Example(photo_beside(path, row.place, image, checked), question, answer))
    if not examples:
        raise InputError(f"{path} holds no example: add rows of image, question and answer.")
    return examples


def save_finetuned(
    name: str,
    data: Path,
    folder: Path,
    training: Training,
    *,
    use_lora: bool,
    vision: bool,
    overrides: Mapping[str, Any] | None,
    seed: int,
    progress: Progress,
) -> None:
    """Train a copy of a model on a table of examples. The folder is checked first, so that no training is lost."""
    examples = read_examples(data)
    if len(examples) * training.epochs < training.warmup * training.batch * training.accumulate:
        log.warning("Training ends before its %d warm-up steps do: consider --setting warmup=0.", training.warmup)
    _, base = fetch(name)
    check_new_folder(folder, base.size)
    with seeded(seed):
        model, processor = load_to_change(name)
        try:
            finetune(VLM(model, processor, overrides), examples, training, use_lora, vision, progress)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise SifError(
                "Out of memory while training: choose lora, or --setting batch=1 or float32_weights=false."
            ) from None
    save_checkpoint(model, processor, folder)


def finetune(
    vlm: VLM, examples: Sequence[Example], training: Training, use_lora: bool, vision: bool, progress: Progress
) -> None:
    """Train the model in place, on the answers' tokens alone. LoRA is merged into the weights at the end."""
    model = vlm.model
    stored_dtype = model.dtype
    if training.float32_weights:
        _cast_weights(model, torch.float32)
    frozen = set() if vision else set(vlm.tower.modules())
    for module in () if use_lora else set(model.modules()) - frozen:
        for weight in module.parameters(recurse=False):
            weight.requires_grad_()
    half = best_precision(vlm.device, model.config.get_text_config().hidden_size) == torch.bfloat16

    def loss(batch: list[Example]) -> Tensor:
        with torch.autocast(vlm.device.type, torch.bfloat16, half):
            return answer_loss(vlm, batch)

    with lora(model, _linear_layers(model, frozen), training.rank) if use_lora else nullcontext():
        train(
            model,
            examples,
            loss,
            rate=training.rate,
            epochs=training.epochs,
            batch=training.batch,
            accumulate=training.accumulate,
            warmup=training.warmup,
            max_norm=1,
            on_progress=partial(progress, "Fine-tuning"),
        )
    _cast_weights(model.requires_grad_(False), stored_dtype)


def answer_loss(vlm: VLM, examples: Sequence[Example]) -> Tensor:
    """The mean cross-entropy of the answers' tokens."""
    inputs = vlm.encode([each.question for each in examples], [load_photo(each.image) for each in examples])
    answers, mask = vlm.pad([vlm.tokenize_reply(each.answer) for each in examples])
    return torch.nn.functional.cross_entropy(vlm.logits(inputs, answers)[mask].float(), answers[mask])


def _linear_layers(model: Any, frozen: set[torch.nn.Module]) -> list[str]:
    skipped = frozen | {model.get_output_embeddings()}
    return [name for name, module in model.named_modules() if type(module) is torch.nn.Linear and module not in skipped]


def _cast_weights(model: Any, dtype: torch.dtype) -> None:
    """Buffers keep their precision: rotary frequencies need theirs."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
