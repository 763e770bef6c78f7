"""A local text-only model as a responder, to paraphrase with."""

from collections.abc import Iterable
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from sif.local.batches import in_batches
from sif.local.chat import THINKING_SWITCHES
from sif.local.devices import best_device, best_precision, report_placement
from sif.local.failures import loading
from sif.local.hub import locate
from sif.responders.base import Query, Replies, Reply

BATCH = 64


class TextModel:
    """A causal or an encoder-decoder language model."""

    def __init__(self, name: str) -> None:
        folder = locate(name, weights=True).folder
        device = best_device()
        with loading(name):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.is_causal = not config.is_encoder_decoder
            kind = AutoModelForCausalLM if self.is_causal else AutoModelForSeq2SeqLM
            dtype = best_precision(device, config.get_text_config().hidden_size)
            self.model = kind.from_pretrained(folder, dtype=dtype, device_map=device, trust_remote_code=False)
            side = "left" if self.is_causal else "right"
            self.tokenizer = AutoTokenizer.from_pretrained(folder, padding_side=side, trust_remote_code=False)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        report_placement(name, self.model)

    def answer(self, queries: Iterable[Query]) -> Replies:
        """Yield the replies a batch at a time. A batch is sampled as its first query asks."""
        yield from in_batches(queries, BATCH, self._answer_batch)

    @torch.no_grad()
    def _answer_batch(self, queries: list[Query]) -> list[Reply]:
        inputs = self._encode([query.prompt for query in queries])
        first = queries[0]
        sampling = {"do_sample": True, "temperature": float(first.temperature), "top_p": first.top_p, "top_k": 0}
        rows = self.model.generate(**inputs, max_new_tokens=first.max_tokens, **(sampling if first.temperature else {}))
        start = inputs.input_ids.shape[1] if self.is_causal else 0  # a causal model's output begins with its input
        texts = self.tokenizer.batch_decode(rows[:, start:], skip_special_tokens=True)
        return [Reply(query.index, text) for query, text in zip(queries, texts, strict=True)]

    def _encode(self, texts: list[str]) -> Any:
        is_chat = bool(self.tokenizer.chat_template)
        if is_chat:
            chats = [[{"role": "user", "content": text}] for text in texts]
            no_thinking = dict.fromkeys(THINKING_SWITCHES, False)
            texts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False, **no_thinking)
        inputs = self.tokenizer(texts, padding=True, add_special_tokens=not is_chat, return_tensors="pt")
        return inputs.to(self.model.device)
