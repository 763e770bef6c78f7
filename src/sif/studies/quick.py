"""A plan that runs any study on tiny random models, to check a set-up. Its figures mean nothing."""

import json
from pathlib import Path
from typing import Any

from sif.commands.demo import PHOTOS
from sif.files import write_whole
from sif.inputs.photos import find_photos
from sif.local import tiny
from sif.local.seeding import seeded


def quick_plan(folder: Path) -> dict[str, Any]:
    """A plan's fields. Its models and training data are written to `folder`."""
    source = _vision_model(folder / "source")
    controls = [_vision_model(folder / name) for name in ("control-1", "control-2")]
    text_model = _text_model(folder / "text")
    photos = find_photos(PHOTOS)[:4]
    rows = [{"image": str(photo.path), "question": "What is it?", "answer": "bab dad"} for photo in photos]
    write_whole(folder / "training.jsonl", "\n".join(map(json.dumps, rows)).encode())
    return {
        "model": source,
        "photos": PHOTOS,
        "count": 2,
        "steps": 2,
        "settings": {
            "default": {"min_tokens": 0, "answer_tokens": 8, "extra_rounds": 0},
            "paper": {"min_tokens": 0, "teacher_tokens": 8},
            "proflingo": {"prefix_tokens": 4, "candidates": 2},
            "instruction": {"word": "bab"},
        },
        "controls": controls,
        "finetunes": {"Fine-tune": {"data": folder / "training.jsonl", "training": {"warmup": 0, "epochs": 1}}},
        "paraphraser": text_model,
        "reference": controls[0],
        "meaning": text_model,
        "traffic": PHOTOS,
        "calibration_queries": 110,
        "held_out_queries": 18,
        "rhos": [0, 0.5],
        "budgets": [4, 16],
        "step_counts": [1, 2],
    }


def _vision_model(folder: Path) -> str:
    if not folder.exists():
        with seeded(folder.name):
            tiny.save_random(*tiny.llava(), folder)
    return str(folder.resolve())


def _text_model(folder: Path) -> str:
    if not folder.exists():
        with seeded(folder.name):
            tiny.save_text_model(folder)
    return str(folder.resolve())
