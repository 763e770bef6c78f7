"""The OpenAI-compatible chat protocol: the request for a query, and what each kind of response means."""

import base64
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from sif.errors import InputError, SifError
from sif.network import Response
from sif.responders.base import Query

CUT_SHORT = ("abort", "error", "server_interrupted")
FILTERED = re.compile(r"content[_ ](filter|policy)|moderation|flagged", re.I)
NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.I)
BAD_KEY = re.compile(r"api[_ -]?key|unauthori[sz]ed|authenticat", re.I)
BAD_MODEL = re.compile(
    r"model.{0,200}(not found|not exist|not available|not a valid)|(unknown|invalid|no such|not a valid) model"
    r"|model_not_found|pinned to",
    re.I,
)
NO_IMAGES = re.compile(
    r"(image|vision|multi-?modal).{0,80}(not |un)(support|allow|enabled)|mmproj|text-only|only text"
    r"|(not|n't|no endpoints found that) (a |support |accept ).{0,40}(image|vision|multi-?modal)"
    r"|image_url.{0,40}only supported|unknown variant .image_url",
    re.I,
)


class TransientError(SifError):
    """Worth another try, after `wait` seconds if the server named a time."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class RejectedError(InputError):
    """The server will not take this request, though it may take others."""


def request_body(query: Query, model: str) -> dict[str, Any]:
    url = f"data:{query.media_type};base64,{base64.b64encode(query.image).decode()}"
    image = [{"type": "image_url", "image_url": {"url": url}}] if query.image else []
    before = [{"role": role, "content": text} for role, text in query.before]
    messages = [*before, {"role": "user", "content": [*image, {"type": "text", "text": query.prompt}]}]
    body = {"model": model, "messages": messages, "temperature": query.temperature, "max_tokens": query.max_tokens}
    return body | ({"top_p": query.top_p} if query.top_p < 1 else {})


def answer_of(response: Response, redact: Callable[[str], str]) -> str:
    """The answer's text, empty for a refusal. An error is raised, never returned as text."""
    try:
        payload = json.loads(response.body)
    except (ValueError, RecursionError):
        payload = None
    error = payload.get("error") if isinstance(payload, dict) else None
    if response.status == 200 and not error:
        return redact(_content(payload, response))
    status = response.status
    if status == 200:  # some gateways put the real status in the body
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) and code >= 400 else 502
    said = redact(response.body.decode(errors="replace"))[:2000]
    if status in (400, 403) and FILTERED.search(said):
        return ""
    message = error.get("message") if isinstance(error, dict) else error
    quoted = " ".join((redact(message) if isinstance(message, str) else said).split())[:200]
    raise _failure(status, said, f"HTTP {status}: {quoted}", response)


def _failure(status: int, said: str, quote: str, response: Response) -> SifError:
    if 300 <= status < 400:
        return InputError(f"The URL redirects (HTTP {status}), and redirects are not followed: give the final URL.")
    if status == 402 or NO_CREDIT.search(said):
        return InputError(f"The account is out of credit ({quote}): top it up, then run the same command again.")
    if status == 401 or (status in (400, 403) and BAD_KEY.search(said)):
        return InputError(f"The API key was refused ({quote}): name the variable that holds it with --api-key-env.")
    if status in (400, 404, 415, 422, 500, 501) and NO_IMAGES.search(said):
        return RejectedError(f"The server takes no images for this model ({quote}): name a vision model with --model.")
    if status in (400, 404, 422, 500) and BAD_MODEL.search(said):
        return InputError(f"The server does not know that model name ({quote}): check --model.")
    if status in (404, 405, 501):
        return InputError(f"The URL is not a chat endpoint ({quote}): give the base URL, which usually ends in /v1.")
    if status in (408, 409, 425, 429) or status >= 500:
        return TransientError(quote, _retry_after(response.headers.get("Retry-After", "")))
    if status == 403:
        return RejectedError(f"The server forbids the request ({quote}): check the API key and what it may use.")
    return RejectedError(f"The server rejects the request ({quote}): change its fields with --body and --drop.")


def _content(payload: Any, response: Response) -> str:
    try:
        choice = payload["choices"][0]
        reason, content = choice.get("finish_reason"), choice["message"].get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type", "text") in ("text", "output_text"))
        text: str = content.encode(errors="replace").decode()  # JSON can spell half a surrogate pair
    except (LookupError, TypeError, AttributeError):
        if "html" in response.headers.get("Content-Type", ""):
            raise RejectedError(
                "The URL gives a web page: give the API's base URL, which usually ends in /v1."
            ) from None
        raise TransientError("the reply is not a chat completion") from None
    if reason in CUT_SHORT or choice.get("error"):
        raise TransientError("the server cut its answer short")
    return text


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, (parsedate_to_datetime(value).astimezone(UTC) - datetime.now(UTC)).total_seconds())
    except (ValueError, OverflowError):
        return None
