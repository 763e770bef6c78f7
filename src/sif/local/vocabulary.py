"""A model's tokens: which are words, which end an answer, and how text becomes them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from tokenizers import Tokenizer

from sif.detection.watermark import is_word, load_tokenizer
from sif.local.chat import THINKING_STARTS, ChatTemplate


class Vocabulary:
    """The part of a `VLM` that deals in text alone, and runs no model."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.model = model
        self.processor = processor
        self.chat = ChatTemplate(processor)
        self.vocab_size: int = model.config.get_text_config().vocab_size  # of the logits; the tokenizer may be smaller
        processor.tokenizer.pad_token = processor.tokenizer.pad_token or processor.tokenizer.eos_token

    @cached_property
    def tokenizer_definition(self) -> bytes:
        """The tokenizer as a set stores it."""
        shipped = self.processor.tokenizer.backend_tokenizer.to_str().encode()
        return str(load_tokenizer(shipped).to_str()).encode()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokenizer_definition)

    @cached_property
    def pieces(self) -> list[str]:
        """The text that each token adds in mid-sentence, with its leading space."""
        anchor = self.tokenize("a")
        skip = len(self.tokenizer.decode(anchor))
        texts = self.tokenizer.decode_batch([[*anchor, token] for token in range(self.vocab_size)])
        return [text[skip:] for text in texts]

    @cached_property
    def word_tokens(self) -> list[int]:
        """Tokens that are a space and a word."""
        return [token for token, piece in enumerate(self.pieces) if piece[:1] == " " and is_word(piece[1:])]

    @cached_property
    def start_tokens(self) -> list[int]:
        """What bare text must follow: the BOS token, if the tokenizer adds it or the chat template begins with it."""
        tokenizer = self.processor.tokenizer
        if tokenizer("a").input_ids[0] == tokenizer.bos_token_id:
            return [tokenizer.bos_token_id]
        first = self.tokenize(self.chat.prompt("a", image=False))[0]
        return [first] if first == self.model.generation_config.bos_token_id else []

    @cached_property
    def end_tokens(self) -> list[int]:
        """Those of the generation settings, the tokenizer and the template. Trainers often update only one of them."""
        declared = self.model.generation_config.eos_token_id
        ends = [] if declared is None else torch.tensor(declared).reshape(-1).tolist()
        ending = self.chat.reply("Yes.").rpartition("Yes.")[2]
        end_of_turn = [token for token in self.tokenize(ending) if token in self._special_tokens][:1]
        candidates = dict.fromkeys([*ends, self.processor.tokenizer.eos_token_id, *end_of_turn])
        return [token for token in candidates if token is not None and 0 <= token < self.vocab_size]

    @cached_property
    def control_tokens(self) -> list[int]:
        """Tokens that are not text. An image token in an answer could not be fed back to the model."""
        special = {token for token in self._special_tokens if token < self.vocab_size}
        unknown = range(self.tokenizer.get_vocab_size(), self.vocab_size)
        return sorted(special.union(unknown).difference(self.end_tokens))

    @cached_property
    def _special_tokens(self) -> set[int]:
        return {token for token, added in self.tokenizer.get_added_tokens_decoder().items() if added.special}

    def tokenize(self, text: str) -> list[int]:
        """The text's tokens, with none added."""
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def tokenize_answer(self, text: str) -> list[int]:
        """Tokens that can be fed back after the prompt. Text that spells a control token is left out."""
        control = set(self.control_tokens)
        return [token for token in self.tokenize(text) if token not in control and token < self.vocab_size]

    def tokenize_reply(self, text: str) -> list[int]:
        """An answer as the chat template writes it after the prompt, up to and with its end token."""
        tokens = self.tokenize_answer(self.chat.reply(text))
        ends = [token for token in tokens if token in self.end_tokens] or self.end_tokens
        return self.before_end(tokens) + ends[:1]

    def before_end(self, tokens: list[int]) -> list[int]:
        """The tokens up to the first that ends an answer."""
        end = next((at for at, token in enumerate(tokens) if token in self.end_tokens), None)
        return tokens[:end]

    def decode(self, answers: Sequence[Sequence[int]]) -> list[str]:
        """Each answer's text, without special tokens."""
        return list(self.tokenizer.decode_batch(answers))

    def is_thinking(self, answer: Sequence[int]) -> bool:
        """Whether a generated answer begins in reasoning, which the template or the model itself opened."""
        text = self.tokenizer.decode(answer, skip_special_tokens=False)
        return self.chat.opens_thinking or bool(THINKING_STARTS.match(text.lstrip()))
