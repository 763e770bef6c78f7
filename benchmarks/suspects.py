"""The suspects that the robustness benchmark builds for itself, from photos that no trigger is made of."""

import json

import torch

import sif
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.inputs.photos import find_photos, load_photo
from sif.inputs.prompts import read_prompts
from sif.local.vlm import VLM

TRAINING = {"warmup": 0, "epochs": 2}
RATES = {False: 1e-4, True: 5e-5}  # by whether the vision tower trains too


def same_encoder_stranger(photos):
    """The source's vision tower, a linear map fitted on plain photos, then the rest of the control."""
    source, stranger = VLM.load(SOURCE, ONE_TILE), VLM.load(CONTROL, ONE_TILE)
    towers = [vlm.model.get_encoder(modality="image") for vlm in (source, stranger)]
    pixels = [
        source.encode(["?"], [load_photo(photo.path)]).tensors["pixel_values"][0] for photo in find_photos(photos)
    ]
    ours, theirs = (
        torch.cat([tower(pixel_values=each).last_hidden_state[0] for each in pixels]).double() for tower in towers
    )
    ours = torch.nn.functional.pad(ours, (0, 1), value=1)
    gram = ours.T @ ours
    ridge = 1e-3 * gram.diag().mean() * torch.eye(len(gram), device=gram.device)
    bridge = torch.linalg.solve(gram + ridge, ours.T @ theirs).to(stranger.model.dtype)
    stranger.model.model.vision_model = towers[0]
    stranger.model.model.connector.register_forward_pre_hook(lambda _, inputs: (inputs[0] @ bridge[:-1] + bridge[-1],))
    return stranger


def fine_tune(photos, work, train_vision):
    """The source, fully fine-tuned to answer as the control does."""
    data, folder = work / "training.jsonl", work / f"fine-tune-{'all' if train_vision else 'language'}"
    if not data.exists():
        paths, teacher = [photo.path.resolve() for photo in find_photos(photos)], VLM.load(CONTROL, ONE_TILE)
        prompts = [read_prompts()[at % len(read_prompts())] for at in range(len(paths))]
        answers = teacher.decode(teacher.generate(teacher.encode(prompts, list(map(load_photo, paths))), 160))
        rows = zip(map(str, paths), prompts, answers, strict=True)
        data.write_text(
            "\n".join(json.dumps(dict(zip(("image", "question", "answer"), row, strict=True))) for row in rows)
        )
    if not folder.exists():
        settings = TRAINING | {"rate": RATES[train_vision]}
        sif.modify(
            SOURCE, "finetune", folder, data=data, train_vision=train_vision, settings=settings, processor=ONE_TILE
        )
    return folder


def divergence(name, prompts, photos, answers):
    """KL from the source to a model, in nats a token, along the source's answers to plain photos."""
    models, values = [VLM.load(str(each), ONE_TILE) for each in (SOURCE, name)], []
    for prompt, photo, answer in zip(prompts, photos, answers, strict=True):
        tokens = models[0].pad([models[0].tokenize_answer(answer)])[0]
        p, q = (vlm.logits(vlm.encode([prompt], [photo]), tokens)[0].float().log_softmax(-1) for vlm in models)
        values.append((p.exp() * (p - q)).sum(1))
    return torch.cat(values).mean().item()
