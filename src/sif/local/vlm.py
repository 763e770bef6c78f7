"""The one adapter for every model family: a model with its own processor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sif.detection.records import Identity
from sif.detection.watermark import is_word, load_tokenizer
from sif.errors import InputError, first_line
from sif.local.checkpoint import identify, load_checkpoint, setting_names
from sif.local.pixels import to_bytes, trigger_size
from sif.responders.base import Turn

Bias = Callable[[Tensor], Tensor]  # the tokens said so far (batch, length) to a bias (batch, logits)

TILE_VALUES = 3 * 512 * 512


@dataclass(frozen=True)
class Inputs:
    tensors: dict[str, Tensor]
    features: list[Any] = field(default_factory=list)  # the vision tower's output, once `logits` has run it


class VLM:
    def __init__(self, model: Any, processor: Any, overrides: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self.processor = processor
        self.device: torch.device = model.device
        self.width: int = model.config.get_text_config().vocab_size  # of the logits; the tokenizer may be smaller
        self.overrides = self._resolve(overrides or {})
        processor.tokenizer.pad_token = processor.tokenizer.pad_token or processor.tokenizer.eos_token
        try:
            probe = self.encode(["?"], [Image.new("RGB", self.trigger_size((1, 1)), "grey")])
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"The processor cannot prepare an image ({first_line(error)}): check --processor."
            ) from None
        self.tiles: float = probe.tensors["pixel_values"].numel() / TILE_VALUES  # what one image costs

    @classmethod
    def load(cls, name: str, overrides: Mapping[str, Any] | None = None, *, known_only: bool = False) -> "VLM":
        """`known_only` passes over the overrides that this model's processor does not have."""
        model, processor = load_checkpoint(name)
        known = setting_names(processor)
        wanted = {
            key: value for key, value in (overrides or {}).items() if key.split(".")[0] in known or not known_only
        }
        return cls(model, processor, wanted)

    @property
    def tower(self) -> Any:
        return self.model.get_encoder(modality="image")

    def identity(self, name: str) -> Identity:
        revision, weights = identify(name)
        return Identity(kind="model", name=name, revision=revision, weights=weights, settings=self.overrides)

    def _resolve(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Check the names, and expand `size.longest_edge` into the whole of `size`."""
        known = setting_names(self.processor)
        resolved: dict[str, Any] = {}
        for dotted, value in overrides.items():
            name, _, part = dotted.partition(".")
            if name not in known:
                raise InputError(f"The processor has no setting {name!r}: choose from {', '.join(sorted(known))}.")
            if part:
                whole = resolved.get(name) or getattr(self.processor.image_processor, name, None) or {}
                value = {key: kept for key, kept in dict(whole).items() if kept is not None} | {part: value}
            resolved[name] = value
        return resolved

    def trigger_size(self, photo: tuple[int, int]) -> tuple[int, int]:
        return trigger_size(photo, self.processor.image_processor.to_dict() | self.overrides)

    @cached_property
    def tokenizer_definition(self) -> bytes:
        return str(load_tokenizer(self.processor.tokenizer.backend_tokenizer.to_str().encode()).to_str()).encode()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokenizer_definition)

    @cached_property
    def pieces(self) -> list[str]:
        """The text that each token adds in mid-sentence, with its leading space."""
        anchor = self.tokenize("a")
        skip = len(self.tokenizer.decode(anchor))
        return [text[skip:] for text in self.tokenizer.decode_batch([[*anchor, token] for token in range(self.width)])]

    @cached_property
    def word_tokens(self) -> list[int]:
        return [token for token, piece in enumerate(self.pieces) if piece[:1] == " " and is_word(piece[1:])]

    @cached_property
    def end_tokens(self) -> list[int]:
        ends = self.model.generation_config.eos_token_id
        return [] if ends is None else torch.tensor(ends).reshape(-1).tolist()

    @cached_property
    def control_tokens(self) -> list[int]:
        """Tokens that are not text. An image token in an answer could not be fed back to the model."""
        special = [token for token, added in self.tokenizer.get_added_tokens_decoder().items() if added.special]
        beyond = range(self.tokenizer.get_vocab_size(), self.width)
        return sorted({token for token in (*special, *beyond) if token < self.width} - set(self.end_tokens))

    def tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def tokenize_answer(self, text: str) -> list[int]:
        """Tokens that can be fed back after the prompt. Text that spells a control token is left out."""
        control = set(self.control_tokens)
        return [token for token in self.tokenize(text) if token not in control and token < self.width]

    def tokenize_reply(self, text: str) -> list[int]:
        """An answer as the chat template writes it after the prompt, up to and with its end token."""
        turns = [_turn("user", "?"), _turn("assistant", text)]
        asked = self.processor.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False)
        whole = self.processor.apply_chat_template(turns, tokenize=False)
        tokens = self.tokenize_answer(whole[len(asked) :] if whole.startswith(asked) else text)
        return (
            self.before_end(tokens) + ([token for token in tokens if token in self.end_tokens] or self.end_tokens)[:1]
        )

    def before_end(self, tokens: list[int]) -> list[int]:
        return tokens[: next((at for at, token in enumerate(tokens) if token in self.end_tokens), None)]

    def decode(self, answers: Sequence[Sequence[int]]) -> list[str]:
        return list(self.tokenizer.decode_batch(answers))

    def encode(
        self, prompts: Sequence[str], images: Sequence[Image.Image | Tensor] = (), before: Sequence[Turn] = ()
    ) -> Inputs:
        """The stock inputs for one question about each image, or about none. Gradients reach tensors."""
        marker = getattr(self.processor, "image_token", None)
        if marker and any(marker in text for text in [*prompts, *(text for _, text in before)]):
            raise InputError(f"A prompt holds {marker}, the model's mark for an image: remove it, as sif adds its own.")
        opening, shown = [_turn(*turn) for turn in before], [{"type": "image"}] if images else []
        chats = [[*opening, _turn("user", prompt, *shown)] for prompt in prompts]
        texts = self.processor.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        inputs = self._process(texts, [to_bytes(image) if isinstance(image, Tensor) else image for image in images])
        if any(isinstance(image, Tensor) and image.requires_grad for image in images):
            # The values come from the 8-bit path, which rounds as a server does; the gradient from the float path.
            smooth = self._process(texts, images)["pixel_values"]
            inputs["pixel_values"] = inputs["pixel_values"] + (smooth - smooth.detach())
        return Inputs(dict(inputs.to(self.device, dtype=self.model.dtype, non_blocking=self.device.type == "cuda")))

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

    def pad(self, answers: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Answers as (batch, length) tokens, and which of those are real."""
        tokens = pad_sequence([torch.tensor(answer, dtype=torch.long) for answer in answers], True, -1)
        tokens = tokens.to(self.device, non_blocking=self.device.type == "cuda")
        return tokens.masked_fill(tokens < 0, self.processor.tokenizer.pad_token_id), tokens >= 0

    def logits(self, inputs: Inputs, answers: Tensor) -> Tensor:
        """The model's prediction for each token of each answer: (batch, length, width)."""
        prompt, length = inputs.tensors["input_ids"], answers.shape[1]
        extended = dict(inputs.tensors)
        for name, value in inputs.tensors.items():
            if name not in self.processor.image_processor.model_input_names and value.shape[:2] == prompt.shape:
                # Masks and token types go on as they end, on a text token.
                extended[name] = torch.cat([value, value[:, -1:].repeat_interleave(length - 1, 1)], 1)
        extended["input_ids"] = torch.cat([prompt, answers[:, :-1]], 1)
        with self._vision_once(inputs.features):
            logits: Tensor = self.model(**extended, use_cache=False, logits_to_keep=length).logits
        return logits

    def batch_that_fits(self, wanted: int, cpu_tiles: float) -> int:
        """A CPU that runs out of memory is killed, not told, so its batches are sized by what an image costs."""
        return max(1, min(wanted, int(cpu_tiles / self.tiles))) if self.device.type == "cpu" else wanted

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
        options: dict[str, Any] = {"do_sample": temperature > 0, "num_beams": 1}
        if temperature > 0:
            options |= {"temperature": float(temperature), "top_p": top_p, "top_k": 0, "num_return_sequences": samples}
        if bias:
            options["logits_processor"] = [lambda tokens, scores: scores + bias(tokens[:, start:])]
            options |= {"suppress_tokens": self.control_tokens, "min_new_tokens": min(min_tokens, max_tokens)}
        pad = self.processor.tokenizer.pad_token_id
        rows = self.model.generate(**inputs.tensors, max_new_tokens=max_tokens, pad_token_id=pad, **options)[
            :, start:
        ].tolist()
        return [self.before_end(row) for row in rows]

    @contextmanager
    def _vision_once(self, features: list[Any]) -> Iterator[None]:
        """Passes over the same inputs share one run of the vision tower, and one backward pass through it."""
        body = self.model.base_model
        tower = body.get_image_features

        @wraps(tower)
        def remembered(*args: Any, **kwargs: Any) -> Any:
            if not features:
                features.append(tower(*args, **kwargs))
            return features[0]

        with replaced(body, "get_image_features", remembered):
            yield


@contextmanager
def replaced(module: Any, method: str, function: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of one module for a block. accelerate may have replaced it already."""
    own = vars(module).get(method)
    setattr(module, method, function)
    try:
        yield
    finally:
        delattr(module, method)
        if own:
            setattr(module, method, own)


def _turn(role: str, text: str, *before: dict[str, str]) -> dict[str, Any]:
    return {"role": role, "content": [*before, {"type": "text", "text": text}]}
