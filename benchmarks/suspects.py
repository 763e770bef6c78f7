"""The suspects that the robustness benchmark builds for itself, from photos that no trigger is made of."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

import sif
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.inputs.photos import find_photos, load_photo
from sif.inputs.prompts import read_prompts
from sif.local.vlm import VLM

RELATIVE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
RIDGE = 1e-3


@dataclass(frozen=True)
class FineTune:
    """A full fine-tune on the control's answers to the training photos."""

    start: str  # a model, or another fine-tune
    rate: float
    epochs: int
    first_prompt: int = 0  # photos take the bundled prompts in turn, from this one on
    train_vision: bool = False


FINE_TUNES = {
    "fine-tune-language": FineTune(SOURCE, 1e-4, 2),
    "fine-tune-all": FineTune(SOURCE, 5e-5, 2, train_vision=True),
    "sibling": FineTune(SOURCE, 1e-4, 1, first_prompt=15),
    "retuned": FineTune("fine-tune-language", 3e-5, 1, first_prompt=15),
}


class Suspects:
    """Each is built once, and kept in a folder."""

    def __init__(self, photos: Path, folder: Path):
        self.photos = [photo.path.resolve() for photo in find_photos(photos)]
        self.folder = folder

    def path(self, name):
        """Where a fine-tune is. Any other name is a model's own."""
        if name not in FINE_TUNES:
            return name
        tune = FINE_TUNES[name]
        out = self.folder / name
        if not out.exists():
            data = self._examples(tune.first_prompt)
            settings = {"warmup": 0, "epochs": tune.epochs, "rate": tune.rate}
            options = {"data": data, "train_vision": tune.train_vision, "settings": settings, "processor": ONE_TILE}
            sif.modify(self.path(tune.start), "finetune", out, **options)
        return str(out)

    def same_encoder_stranger(self):
        """The source's vision tower, a linear map fitted on plain photos, then the rest of the control."""
        source = VLM.load(SOURCE, ONE_TILE)
        stranger = VLM.load(CONTROL, ONE_TILE)
        path = self.folder / "bridge.pt"
        if not path.exists():
            torch.save(self._bridge(source, stranger), path)
        bridge = torch.load(path).to(stranger.device, stranger.model.dtype)
        body = stranger.model.model
        body.vision_model = source.tower
        body.connector.register_forward_pre_hook(lambda _, inputs: inputs[0] @ bridge[:-1] + bridge[-1])
        return stranger

    def _bridge(self, source, stranger):
        """The affine map from one tower's outputs to the other's, by ridge regression."""
        pixels = [source.encode(["?"], [load_photo(path)]).tensors["pixel_values"][0] for path in self.photos]

        def outputs(vlm):
            return torch.cat([vlm.tower(pixel_values=each).last_hidden_state[0] for each in pixels]).double()

        ours = torch.nn.functional.pad(outputs(source), (0, 1), value=1)
        gram = ours.T @ ours
        ridge = RIDGE * gram.diag().mean() * torch.eye(len(gram), device=gram.device)
        return torch.linalg.solve(gram + ridge, ours.T @ outputs(stranger))

    def _examples(self, first_prompt):
        path = self.folder / f"training-{first_prompt}.jsonl"
        if not path.exists():
            teacher = VLM.load(CONTROL, ONE_TILE)
            pool = read_prompts()
            prompts = [pool[(first_prompt + at) % len(pool)] for at in range(len(self.photos))]
            inputs = teacher.encode(prompts, [load_photo(photo) for photo in self.photos])
            answers = teacher.decode(teacher.generate(inputs, 160))
            rows = [
                json.dumps({"image": str(photo), "question": prompt, "answer": answer})
                for photo, prompt, answer in zip(self.photos, prompts, answers, strict=True)
            ]
            path.write_text("\n".join(rows))
        return path


def partway_to_relative(share):
    """The source, with its vision tower moved a share of the way to that of its published fine-tune."""
    source = VLM.load(SOURCE, ONE_TILE)
    relative = VLM.load(RELATIVE, ONE_TILE)
    for ours, theirs in zip(source.tower.parameters(), relative.tower.parameters(), strict=True):
        ours.copy_(ours.float().lerp(theirs.float(), share))
    return source


def divergence(source, other, prompts, photos, answers):
    """KL from the source to another model, in nats a token, along the source's answers to plain photos."""
    models = [VLM.load(name, ONE_TILE) for name in (source, other)]
    values = []
    for prompt, photo, answer in zip(prompts, photos, answers, strict=True):
        tokens, _ = models[0].pad([models[0].tokenize_answer(answer)])
        p, q = (vlm.logits(vlm.encode([prompt], [photo]), tokens)[0].float().log_softmax(-1) for vlm in models)
        values.append((p.exp() * (p - q)).sum(1))
    return torch.cat(values).mean().item()
