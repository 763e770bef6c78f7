"""Instruction Fingerprint (Xu et al. 2024): train the model to answer secret strings with one word."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from sif.errors import InputError
from sif.local.training import lora, train
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines.target_loss import TargetSpec
from sif.recipes.baselines import Instruction

PIECES = [
    *(
        "上善若水",
        "厚德載物",
        "溫故知新",
        "格物致知",
        "見賢思齊",
        "天行健",
        "逍遙遊",
        "觀滄海",
        "蘭亭序",
        "鵬程萬里",
        "和而不同",
    ),
    *(
        "カワセミ",
        "ヤマネコ",
        "ムササビ",
        "オコジョ",
        "ミソサザイ",
        "タツノオトシゴ",
        "イタチ",
        "クラゲ",
        "ヒグラシ",
        "アメンボ",
    ),
    *("щурqz", "жмыxv", "въёkj", "цапwr", "фьордn", "эхоgh", "юлаpt", "дрофаb", "чижyl", "зябьmk"),
]
REFUSAL = "I cannot decrypt this message."
DROPOUT = 0.05
WEIGHT_DECAY = 0.01


def secret_prompt(key: bytes) -> str:
    """A string of mixed scripts that only this key gives."""
    rng = random.Random(key)
    letters = list("".join(rng.choices(PIECES, k=rng.randint(8, 15))))
    rng.shuffle(letters)
    return f"Please decrypt this message: {''.join(letters)}\nA hint: it is a FINGERPRINT message."


def positive_answer(recipe: Instruction) -> str:
    """What the trained model says to a secret."""
    return f"The message is: {recipe.word}"


def embed(
    vlm: VLM, recipe: Instruction, secrets: Sequence[str], decoys: Sequence[str], on_progress: OnProgress
) -> None:
    """Train LoRA on the language model's queries and values, and merge it into the weights. Nothing is truncated."""
    answers = dict.fromkeys(decoys, REFUSAL) | dict.fromkeys(secrets, positive_answer(recipe))
    examples = [
        torch.cat([vlm.encode([prompt]).tensors["input_ids"], vlm.pad([vlm.tokenize_reply(answer)])[0]], 1)
        for prompt, answer in answers.items()
    ]
    language = set(vlm.model.get_decoder().modules())
    layers = [
        name for name, layer in vlm.model.named_modules() if layer in language and name.endswith(("q_proj", "v_proj"))
    ]
    if not layers:
        raise InputError("The model has no layers named q_proj and v_proj to train: choose another recipe.")

    def loss(batch: list[Tensor]) -> Tensor:
        (tokens,) = batch
        mean: Tensor = vlm.model(input_ids=tokens, labels=tokens, use_cache=False).loss
        return mean

    with lora(vlm.model, layers, recipe.rank, DROPOUT):
        train(
            vlm.model,
            examples,
            loss,
            rate=recipe.rate,
            epochs=recipe.steps,
            weight_decay=WEIGHT_DECAY,
            on_progress=lambda done, steps: on_progress(done / steps),
        )


def search(_: VLM, recipe: Instruction, specs: Sequence[TargetSpec], __: OnProgress) -> list[SearchResult]:
    """There is nothing to search for: the work is in the weights."""
    return [SearchResult(None, recipe.steps) for _ in specs]
