"""The one adapter for every model family: a model with its own processor."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import wraps
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sif.detection.records import Identity
from sif.errors import InputError, first_line
from sif.local.checkpoint import identify, load_checkpoint
from sif.local.devices import describe, free_memory, input_device
from sif.local.memory import activation_bytes, use_gradient_checkpointing
from sif.local.modules import blocks, replaced, vision_tower
from sif.local.pixels import to_bytes, to_tensor, trigger_size
from sif.local.processors import image_settings, resolve_overrides
from sif.local.vocabulary import Vocabulary
from sif.responders.base import Turn

log = logging.getLogger(__name__)

Bias = Callable[[Tensor], Tensor]  # the tokens said so far (batch, length) to a bias (batch, vocab_size)

TILE_VALUES = 3 * 512 * 512
PEAK_OVER_KEPT = 1.5  # room for the backward pass's own tensors, larger photos and a fragmented allocator

# Whatever the checkpoint's generation settings say. Those that change the text, like a repetition penalty, still apply.
PLAIN_GENERATION = {
    "num_beams": 1,
    "num_return_sequences": 1,
    "return_dict_in_generate": False,
    "stop_strings": None,
    "use_cache": True,
}


@dataclass(frozen=True)
class Inputs:
    """A batch of prompts and images, as the model takes them."""

    tensors: dict[str, Tensor]
    features: list[Any] = field(default_factory=list)  # the vision tower's output, once `logits` has run it


class VLM(Vocabulary):
    """A vision-language model that can be asked, and that passes gradients to an image's pixels."""

    def __init__(self, model: Any, processor: Any, overrides: Mapping[str, Any] | None = None) -> None:
        super().__init__(model, processor)
        self.device: torch.device = input_device(model)
        self.tower = vision_tower(model)
        self.layers = list(blocks(model.get_decoder()))  # of the language model
        self.overrides = resolve_overrides(processor, overrides or {})
        self.checkpointing = False
        try:
            probe = self._probe()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            suspects = "--processor" if overrides else "its settings and its chat template"
            raise InputError(
                f"The processor cannot prepare an image ({first_line(error)}): check {suspects}."
            ) from None
        self.tiles: float = probe.tensors["pixel_values"].numel() / TILE_VALUES  # what one image costs

    @classmethod
    def load(cls, name: str, overrides: Mapping[str, Any] | None = None) -> "VLM":
        """The model of this name, with these overrides of its image processor's settings."""
        model, processor = load_checkpoint(name)
        vlm = cls(model, processor, overrides)
        if model.dtype == torch.float16 and not vlm._is_finite():
            raise InputError(f"{name} overflows in float16: set SIF_PRECISION to bfloat16 or float32.")
        return vlm

    def identity(self, name: str) -> Identity:
        """Who answers, for a set's or a run's record. `name` is what the model was loaded by."""
        revision, weights = identify(name)
        return Identity(
            kind="model",
            name=name,
            revision=revision,
            weights=weights,
            settings=self.overrides,
            template=self.chat.settings,
        )

    def describe(self) -> str:
        """Where the model runs and in what precision, such as "cuda:0 (NVIDIA H100) in bfloat16"."""
        return describe(self.model)

    def trigger_size(self, photo: tuple[int, int]) -> tuple[int, int]:
        """The (width, height) of the trigger for a photo of this size."""
        return trigger_size(photo, image_settings(self.processor, self.overrides))

    def encode(
        self,
        prompts: Sequence[str],
        images: Sequence[Image.Image | Tensor] = (),
        before: Sequence[Turn] = (),
        date: datetime | None = None,
    ) -> Inputs:
        """The stock inputs for one question about each image, or about none. Gradients reach tensors."""
        marker = getattr(self.processor, "image_token", None)
        if marker and any(marker in text for text in [*prompts, *(text for _, text in before)]):
            raise InputError(f"A prompt holds {marker}, the model's mark for an image: remove it, as sif adds its own.")
        texts = [self.chat.prompt(prompt, bool(images), before, date) for prompt in prompts]
        inputs = self._process(texts, [to_bytes(image) if isinstance(image, Tensor) else image for image in images])
        if any(isinstance(image, Tensor) and image.requires_grad for image in images):
            # The values come from the 8-bit path, which rounds as a server does; the gradient from the float path.
            smooth = self._process(texts, images)["pixel_values"]
            inputs["pixel_values"] = inputs["pixel_values"] + (smooth - smooth.detach())
        return Inputs(dict(inputs.to(self.device, dtype=self.model.dtype, non_blocking=self.device.type == "cuda")))

    def pad(self, answers: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Answers as (batch, length) tokens, and a mask of those that are real."""
        rows = [torch.tensor(answer, dtype=torch.long) for answer in answers]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1)
        tokens = tokens.to(self.device, non_blocking=self.device.type == "cuda")
        return tokens.masked_fill(tokens < 0, self.processor.tokenizer.pad_token_id), tokens >= 0

    def logits(self, inputs: Inputs, answers: Tensor) -> Tensor:
        """The model's prediction for each token of each answer: (batch, length, vocab_size)."""
        prompt = inputs.tensors["input_ids"]
        length = answers.shape[1]
        extended = dict(inputs.tensors)
        for name, value in inputs.tensors.items():
            if name not in self.processor.image_processor.model_input_names and value.shape[:2] == prompt.shape:
                # Masks and token types go on as they end, on a text token.
                extended[name] = torch.cat([value, value[:, -1:].repeat_interleave(length - 1, 1)], 1)
        extended["input_ids"] = torch.cat([prompt, answers[:, :-1]], 1)
        with self._vision_once(inputs.features):
            logits: Tensor = self.model(**extended, use_cache=False, logits_to_keep=length).logits
        return logits

    @torch.no_grad()
    def generate(
        self,
        inputs: Inputs,
        max_tokens: int,
        *,
        temperature: float = 0,
        top_p: float = 1,
        samples: int = 1,
        bias: Bias | None = None,
        min_tokens: int = 0,
    ) -> list[list[int]]:
        """`samples` answers to each input in turn, without their end token. Biased answers hold text tokens only."""
        start = inputs.tensors["input_ids"].shape[1]
        options: dict[str, Any] = PLAIN_GENERATION | {
            "max_new_tokens": max_tokens,
            "do_sample": temperature > 0,
            "eos_token_id": self.end_tokens or None,
            "pad_token_id": self.processor.tokenizer.pad_token_id,
        }
        if temperature > 0:
            options |= {"temperature": float(temperature), "top_p": top_p, "top_k": 0, "num_return_sequences": samples}
        if bias:
            options["logits_processor"] = [lambda tokens, scores: scores + bias(tokens[:, start:])]
            options |= {"suppress_tokens": self.control_tokens, "min_new_tokens": min(min_tokens, max_tokens)}
        sequences = self.model.generate(**inputs.tensors, **options)
        return [self.before_end(answer) for answer in sequences[:, start:].tolist()]

    def batch_that_fits(self, wanted: int, cpu_tiles: float) -> int:
        """A CPU that runs out of memory is killed, not told, so its batches are sized by what an image costs."""
        return max(1, min(wanted, int(cpu_tiles / self.tiles))) if self.device.type == "cpu" else wanted

    def gradient_batch(self, answer_tokens: int = 96, answers: int = 2) -> int:
        """How many images, each with so many answers, one backward pass holds in the device's free memory.

        If not even one fits, gradient checkpointing is turned on.
        """
        pixels = to_tensor(self._grey(), self.device).requires_grad_()
        tokens, _ = self.pad([self.tokenize("a")[:1] * answer_tokens])

        def forward() -> None:
            inputs = self.encode(["?"], [pixels])
            for _ in range(answers):
                self.logits(inputs, tokens).log_softmax(-1)

        devices = {weight.device for weight in self.model.parameters() if not weight.is_meta}
        each = PEAK_OVER_KEPT * activation_bytes(self.model, forward)
        batch = int(sum(map(free_memory, devices)) / each)
        if not batch:
            self.save_memory()
        return max(1, batch)

    def save_memory(self) -> bool:
        """Turn gradient checkpointing on. False if it was on already."""
        if self.checkpointing:
            return False
        log.warning("One image's activations do not fit in memory: using gradient checkpointing, which is slower.")
        use_gradient_checkpointing(self.model)
        self.checkpointing = True
        return True

    def _process(self, texts: list[str], images: Sequence[Image.Image | Tensor]) -> Any:
        start = self.processor.tokenizer.bos_token
        return self.processor(
            text=texts,
            images=[[image] for image in images] or None,
            add_special_tokens=not (start and texts[0].startswith(start)),
            padding=True,
            padding_side="left",
            return_tensors="pt",
            **(self.overrides if images else {}),
        )

    def _grey(self) -> Image.Image:
        return Image.new("RGB", self.trigger_size((1, 1)), "grey")

    def _probe(self) -> Inputs:
        return self.encode(["?"], [self._grey()])

    @torch.no_grad()
    def _is_finite(self) -> bool:
        answer, _ = self.pad([self.tokenize("a")])
        return bool(self.logits(self._probe(), answer).isfinite().all())

    @contextmanager
    def _vision_once(self, features: list[Any]) -> Iterator[None]:
        """Passes over the same inputs share one run of the vision tower, and one backward pass through it."""
        body = self.model.base_model
        owner, method = (body, "get_image_features") if hasattr(body, "get_image_features") else (self.tower, "forward")
        compute = getattr(owner, method)

        @wraps(compute)
        def remembered(*args: Any, **kwargs: Any) -> Any:
            if not features:
                features.append(compute(*args, **kwargs))
            return features[0]

        with replaced(owner, method, remembered):
            yield
