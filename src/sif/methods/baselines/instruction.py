"""Instruction Fingerprint (Xu et al. 2024): train the model to answer secret strings with one word."""

import random
from collections.abc import Sequence

import torch
from peft import LoraConfig, get_peft_model

from sif.errors import InputError, SifError
from sif.local.vlm import VLM
from sif.methods.base import OnProgress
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


def secret_prompt(key: bytes) -> str:
    chance = random.Random(key)
    letters = list("".join(chance.choices(PIECES, k=chance.randint(8, 15))))
    chance.shuffle(letters)
    return f"Please decrypt this message: {''.join(letters)}\nA hint: it is a FINGERPRINT message."


def positive_answer(recipe: Instruction) -> str:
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
    lora = LoraConfig(r=recipe.rank, lora_alpha=2 * recipe.rank, lora_dropout=DROPOUT, target_modules=layers)
    adapted = get_peft_model(vlm.model, lora).train()  # peft keeps the adapters in float32
    optimiser = torch.optim.AdamW([weight for weight in adapted.parameters() if weight.requires_grad], recipe.rate)
    for epoch in range(recipe.steps):
        for at in torch.randperm(len(examples)).tolist():
            loss = vlm.model(input_ids=examples[at], labels=examples[at], use_cache=False).loss
            if not loss.isfinite():
                raise SifError("Training diverged: lower the rate with --setting rate=….")
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        on_progress((epoch + 1) / recipe.steps)
    adapted.merge_and_unload().eval().requires_grad_(False)
