"""A plan that runs any study on tiny random models, to check a set-up. Its figures mean nothing."""

import json
from pathlib import Path
from typing import Any

from sif.commands.demo import PHOTOS
from sif.files import write_whole
from sif.inputs.photos import find_photos
from sif.local import tiny
from sif.local.checkpoint import seeded


def quick_plan(folder: Path) -> dict[str, Any]:
    source, first, second, words = (folder.resolve() / name for name in ("source", "control-1", "control-2", "text"))
    for model in (source, first, second, words):
        if not model.exists():
            with seeded(model.name):
                tiny.save_text_model(model) if model == words else tiny.save_random(*tiny.llava(), model)
    rows = [{"image": str(each.path), "question": "What is it?", "answer": "bab dad"} for each in find_photos(PHOTOS)]
    write_whole(folder / "training.jsonl", "\n".join(map(json.dumps, rows[:4])).encode())
    return {
        "model": str(source),
        "photos": PHOTOS,
        "count": 2,
        "steps": 2,
        "settings": {
            "default": {"min_tokens": 0, "answer_tokens": 8, "extra_rounds": 0},
            "paper": {"min_tokens": 0, "teacher_tokens": 8},
            "proflingo": {"prefix_tokens": 4, "candidates": 2},
            "instruction": {"word": "bab"},
        },
        "controls": [str(first), str(second)],
        "finetunes": {"Fine-tune": {"data": folder / "training.jsonl", "training": {"warmup": 0, "epochs": 1}}},
        "paraphraser": str(words),
        "reference": str(first),
        "meaning": str(words),
        "traffic": PHOTOS,
        "calibration_queries": 110,
        "held_out_queries": 18,
        "rhos": [0, 0.5],
        "budgets": [4, 16],
        "step_counts": [1, 2],
    }
