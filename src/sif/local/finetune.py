"""Full and LoRA fine-tuning on images, questions and answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import get_cosine_schedule_with_warmup

from sif.changes import Training
from sif.errors import InputError, SifError
from sif.inputs.photos import load_photo, photo_beside
from sif.inputs.tables import read_table
from sif.local.checkpoint import best_precision
from sif.local.vlm import VLM
from sif.progress import Progress


@dataclass(frozen=True)
class Example:
    image: Path
    question: str
    answer: str


def read_examples(path: Path) -> list[Example]:
    """A table of `image`, `question` and `answer`. Images are relative to it, and are all checked before training."""
    examples, checked = [], set[Path]()
    for row in read_table(path, ["image", "question", "answer"]):
        image, question, answer = (
            row.cells[name].strip().replace("\r\n", "\n") for name in ("image", "question", "answer")
        )
        if not (image and question and answer):
            raise InputError(f"{path}, {row.place}, lacks an image, a question or an answer: fill it in, or delete it.")
        examples.append(Example(photo_beside(path, row.place, image, checked), question, answer))
    if not examples:
        raise InputError(f"{path} holds no example: add rows of image, question and answer.")
    return examples


def finetune(
    vlm: VLM, examples: Sequence[Example], training: Training, lora: bool, vision: bool, progress: Progress
) -> None:
    """Train the model in place, on the answers' tokens alone. LoRA is merged into the weights at the end."""
    model, stored_dtype = vlm.model, vlm.model.dtype
    if training.float32_weights:
        _cast_weights(model, torch.float32)
    frozen = set() if vision else set(vlm.tower.modules())
    adapted = _with_lora(model, frozen, training.rank) if lora else None
    for module in () if lora else set(model.modules()) - frozen:
        for weight in module.parameters(recurse=False):
            weight.requires_grad_()

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, training.rate, weight_decay=0, fused=True)
    size = training.batch * training.accumulate
    steps = training.epochs * math.ceil(len(examples) / size)
    schedule = get_cosine_schedule_with_warmup(optimiser, training.warmup, steps)
    half = best_precision(vlm.device, model.config.get_text_config().hidden_size) == torch.bfloat16
    model.train()
    groups = (group for _ in range(training.epochs) for group in torch.randperm(len(examples)).split(size))
    for step, group in enumerate(groups):
        progress("Fine-tuning", step, steps)
        for batch in group.split(training.batch):
            with torch.autocast(vlm.device.type, torch.bfloat16, half):
                loss = answer_loss(vlm, [examples[at] for at in batch.tolist()])
            (loss * len(batch) / len(group)).backward()
        if not torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
            raise SifError("Fine-tuning diverged: lower the rate with --setting rate=….")
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    if adapted:
        adapted.merge_and_unload()
    _cast_weights(model.eval().requires_grad_(False), stored_dtype)


def answer_loss(vlm: VLM, examples: Sequence[Example]) -> Tensor:
    inputs = vlm.encode([each.question for each in examples], [load_photo(each.image) for each in examples])
    answers, live = vlm.pad([vlm.tokenize_reply(each.answer) for each in examples])
    return torch.nn.functional.cross_entropy(vlm.logits(inputs, answers)[live].float(), answers[live])


def _with_lora(model: Any, frozen: set[torch.nn.Module], rank: int) -> Any:
    skipped = frozen | {model.get_output_embeddings()}
    targets = [
        name for name, module in model.named_modules() if type(module) is torch.nn.Linear and module not in skipped
    ]
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets))


def _cast_weights(model: Any, dtype: torch.dtype) -> None:
    """Buffers keep their precision: rotary frequencies need theirs."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
