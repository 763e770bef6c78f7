"""The OpenAI-compatible chat protocol: the request for a query, and the completion in a reply or a stream."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sif.responders.base import Query

TEMPLATE_FIELD = "chat_template_kwargs"
RECEIPT_FIELDS = ("model", "id", "system_fingerprint")
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
TEXT_PARTS = ("text", "output_text")
END_OF_STREAM = "[DONE]"


class NotACompletionError(ValueError):
    """The reply is JSON of another shape, or no JSON."""


class CutShortError(ValueError):
    """A stream that breaks off."""


@dataclass
class Completion:
    """What a server said, from one JSON object or from all the chunks of a stream."""

    content: str = ""
    has_reasoning: bool = False  # apart from the content
    is_refusal: bool = False
    finish_reason: str | None = None
    error: Any = None  # some gateways put one in a reply whose status is 200
    labels: dict[str, str] = field(default_factory=dict)  # those of RECEIPT_FIELDS that it gave

    @property
    def receipt(self) -> dict[str, str]:
        """What an expert will ask about this answer."""
        return self.labels | ({"finish_reason": self.finish_reason} if self.finish_reason else {})


def request_fields(query: Query, model: str) -> dict[str, Any]:
    """All of a request but its messages. It is minimal, since some servers refuse fields that they do not know."""
    fields: dict[str, Any] = {"model": model, "temperature": query.temperature, "max_tokens": query.max_tokens}
    if query.top_p < 1:
        fields["top_p"] = query.top_p
    if query.template:
        fields[TEMPLATE_FIELD] = dict(query.template)
    return fields


def request_messages(query: Query) -> list[dict[str, Any]]:
    """The earlier turns, then the image and the prompt."""
    content: list[dict[str, Any]] = [{"type": "text", "text": query.prompt}]
    if query.image:
        url = f"data:{query.media_type};base64,{base64.b64encode(query.image).decode()}"
        content.insert(0, {"type": "image_url", "image_url": {"url": url}})
    earlier = [{"role": role, "content": text} for role, text in query.before]
    return [*earlier, {"role": "user", "content": content}]


def read_json(text: str) -> Any:
    """The value, or None if the text is not JSON. Raw line breaks inside strings are allowed."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def read_completion(text: str) -> Completion:
    """Read a reply by its content, whatever type it claims: one object, server-sent events, or JSON Lines."""
    whole = read_json(text)
    if whole is not None:
        return _joined(whole if isinstance(whole, list) else [whole])
    events = list(_events(text))
    chunks = [read_json(event) for event in events if event != END_OF_STREAM]
    if chunks and chunks[0] is not None and None in chunks:
        raise CutShortError
    completion = _joined(chunks)
    if not (completion.finish_reason or completion.error or END_OF_STREAM in events):
        raise CutShortError
    return completion


def _events(text: str) -> Iterator[str]:
    """The data of each event. `str.splitlines` would also cut at separators that an answer may hold."""
    for block in re.sub("\r\n?", "\n", text).split("\n\n"):
        lines = [line.removeprefix("data:").strip() for line in block.split("\n") if line.startswith(("data:", "{"))]
        together = "\n".join(lines)
        if read_json(together) is None:  # each line is an event of its own
            yield from (line for line in lines if line.startswith(("{", END_OF_STREAM)))
        elif together.startswith("{"):
            yield together


def _joined(chunks: list[Any]) -> Completion:
    completion = Completion()
    pieces: list[str] = []
    try:
        for chunk in chunks:
            _add_chunk(chunk, completion, pieces)
        content = "".join(pieces)
    except (LookupError, TypeError, AttributeError):
        raise NotACompletionError from None
    if not pieces and not completion.error:
        raise NotACompletionError
    # JSON can spell half a surrogate pair, and a stream can put the halves in two chunks.
    completion.content = content.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return completion


def _add_chunk(chunk: Any, completion: Completion, pieces: list[str]) -> None:
    completion.error = completion.error or chunk.get("error")
    for name in RECEIPT_FIELDS:
        if isinstance(chunk.get(name), str) and chunk[name]:
            completion.labels[name] = chunk[name]
    token_counts = (chunk.get("usage") or {}).get("completion_tokens_details") or {}
    completion.has_reasoning |= bool(token_counts.get("reasoning_tokens"))
    if not chunk.get("choices"):
        return
    choice = chunk["choices"][0]
    completion.error = completion.error or choice.get("error")
    if isinstance(choice.get("finish_reason"), str):
        completion.finish_reason = choice["finish_reason"] or completion.finish_reason
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    completion.has_reasoning |= any(message.get(name) for name in REASONING_FIELDS)
    completion.is_refusal |= bool(message.get("refusal"))
    content = message.get("content") or ""
    if isinstance(content, list):
        texts = [part["text"] for part in content if part.get("type", "text") in TEXT_PARTS]
        completion.has_reasoning |= any(part.get("type") in REASONING_FIELDS for part in content)
        content = "".join(texts)
    if content and choice.get("message"):  # the whole answer so far, and not a piece to add
        pieces.clear()
    pieces.append(content)
