"""A local text-only model as a responder, to paraphrase with."""

from collections.abc import Iterable

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from sif.local.batches import in_batches
from sif.local.checkpoint import best_device, best_precision, loading
from sif.responders.base import Query, Replies, Reply

BATCH = 64


class TextModel:
    def __init__(self, name: str) -> None:
        with loading(name):
            config, device = AutoConfig.from_pretrained(name, trust_remote_code=False), best_device()
            self.continues = not config.is_encoder_decoder  # its output begins with its input
            kind = AutoModelForCausalLM if self.continues else AutoModelForSeq2SeqLM
            dtype = best_precision(device, config.hidden_size)
            self.model = kind.from_pretrained(name, dtype=dtype, device_map=device, trust_remote_code=False)
            side = "left" if self.continues else "right"
            self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side=side, trust_remote_code=False)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def answer(self, queries: Iterable[Query]) -> Replies:
        yield from in_batches(queries, BATCH, self._answer_batch)

    @torch.no_grad()
    def _answer_batch(self, queries: list[Query]) -> list[Reply]:
        texts, chats = [query.prompt for query in queries], bool(self.tokenizer.chat_template)
        if chats:
            turns = [[{"role": "user", "content": text}] for text in texts]
            texts = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        inputs = self.tokenizer(texts, padding=True, add_special_tokens=not chats, return_tensors="pt").to(
            self.model.device
        )
        first = queries[0]
        sampling = {"do_sample": True, "temperature": float(first.temperature), "top_p": first.top_p, "top_k": 0}
        rows = self.model.generate(**inputs, max_new_tokens=first.max_tokens, **(sampling if first.temperature else {}))
        replies = self.tokenizer.batch_decode(
            rows[:, inputs.input_ids.shape[1] * self.continues :], skip_special_tokens=True
        )
        return [Reply(query.index, text) for query, text in zip(queries, replies, strict=True)]
