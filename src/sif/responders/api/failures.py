"""What a server's reply means: an answer, a reason to try again, a miss, or a stop with its remedy."""

import html
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from sif.detection.text import visible_text
from sif.errors import InputError, SifError
from sif.network import MAX_REPLY_BYTES, Response
from sif.responders.api.wire import (
    TEMPLATE_FIELD,
    Completion,
    CutShortError,
    NotACompletionError,
    read_completion,
    read_json,
)

SEARCHED_CHARACTERS = 2000
QUOTED_CHARACTERS = 200
FEWEST_WORDS = 40  # that reasoning must leave room for, if an answer is to be worth scoring
CUT_SHORT = ("abort", "error", "server_interrupted")
RESUME = "then run the same command again to resume"

FILTERED = re.compile(r"content[_ ](filter|policy)|moderation", re.I)
NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.I)
BAD_KEY = re.compile(r"api[_ -]?key|unauthori[sz]ed|authenticat|(key|token|session) (has |is )?expired", re.I)
BARRED = re.compile(
    r"\b(account|organi[sz]ation|access|key)\b.{0,60}"
    r"(flagged|suspended|banned|disabled|deactivated|blocked|revoked|terminated|restricted|violat)",
    re.I,
)
ACCOUNT = re.compile(r"\b(account|organi[sz]ation|expired)\b", re.I)
BAD_MODEL = re.compile(
    r"model.{0,200}(not found|not exist|not available|not a valid)|(unknown|invalid|no such|not a valid) model"
    r"|model_not_found|pinned to",
    re.I,
)
BAD_PATH = re.compile(
    r"(unexpected|unknown|invalid|no such|unsupported) (request )?(endpoint|url|path|route)|cannot POST|not[ _]found"
    r"|method not allowed",
    re.I,
)
NO_IMAGES = re.compile(
    r"(image|vision|multi-?modal).{0,80}(not |un)(support|allow|enabled)|mmproj|text-only|only text"
    r"|(not|n't|no endpoints found that) (a |support |accept ).{0,40}(image|vision|multi-?modal)"
    r"|image_url.{0,40}only supported|unknown variant .image_url",
    re.I,
)
ONE_IMAGE = re.compile(r"size|dimension|resolution|aspect|too (large|small)|inappropriate|unsafe|safety|nsfw", re.I)
STREAMS_ONLY = re.compile(
    r"only.{0,20}\bstream|\bstream.{0,40}(must be (set to )?.?true|required|only)|enable.{0,10}stream|non-?stream",
    re.I,
)


class TransientError(SifError):
    """Worth another try, after `wait` seconds if the server named a time."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class RateLimitError(TransientError):
    """Too many requests, which says nothing about this one."""


class RejectedError(InputError):
    """The server will not take this request. Whether it takes others is still to be seen."""


class TooLargeError(RejectedError):
    """The server will not take a request of this size."""


class StreamsOnlyError(RejectedError):
    """The server wants `"stream": true`."""


class OnlyReasoningError(InputError):
    """The model reasoned, and gave no answer worth scoring."""


@dataclass(frozen=True)
class Exchange:
    """One reply, and what is needed to make sense of it."""

    response: Response
    fields: Collection[str]  # the names in the request's body
    has_answered: bool  # an earlier request worked, so the URL and the fields are right
    redact: Callable[[str], str]

    def completion(self) -> Completion:
        """The answer, empty for a refusal. An error is raised, never returned as text."""
        if self.response.status != 200:
            return self._refusal(self.response.status, self.response.text)
        try:
            completion = read_completion(self.response.text)
        except CutShortError:
            raise TransientError("the server cut its answer short") from None
        except NotACompletionError:
            raise self._not_a_completion() from None
        if completion.error:
            return self._refusal(_status_in(completion.error), self.response.text, completion.error)
        if completion.finish_reason in CUT_SHORT:
            raise TransientError("the server cut its answer short")
        if len(completion.content) > MAX_REPLY_BYTES:
            raise TransientError(f"its answer is over {MAX_REPLY_BYTES:,} bytes")
        _check_reasoning(completion)
        return completion

    def _refusal(self, status: int, text: str, error: Any = None) -> Completion:
        """An error that plainly blames this request's content is a refusal. Any other is raised."""
        said = self.redact(str(error or text))[:SEARCHED_CHARACTERS]
        if status == 400 and FILTERED.search(said) and not BARRED.search(said):
            return Completion(finish_reason="content_filter")
        quote = f"HTTP {status}: {self._words(error or read_json(text) or text)}"
        failure = self._account_failure(status, said, quote) or self._setting_failure(status, said, quote)
        raise failure or self._request_failure(status, quote)

    def _account_failure(self, status: int, said: str, quote: str) -> SifError | None:
        if status == 402 or NO_CREDIT.search(said):
            return InputError(f"The account is out of credit ({quote}): top it up, {RESUME}.")
        is_plain = status == 401 or ACCOUNT.search(said)  # a filter may use the other words of one image
        kind = InputError if is_plain else RejectedError
        if status in (200, 400, 401, 403) and BARRED.search(said):
            return kind(f"The server bars this account ({quote}): restore it or use another API key, {RESUME}.")
        if status == 401 or (status in (200, 400, 403) and BAD_KEY.search(said)):
            return kind(
                f"The API key was refused ({quote}): name the variable that holds a valid one with --api-key-env, "
                f"{RESUME}."
            )
        if 300 <= status < 400:
            remedy = f"log in again, {RESUME}" if self.has_answered else "give the final URL"
            return InputError(f"The URL redirects ({quote}), and redirects are not followed: {remedy}.")
        return None

    def _setting_failure(self, status: int, said: str, quote: str) -> SifError | None:
        if status in (200, 400, 422, 500, 501) and STREAMS_ONLY.search(said) and "stream" not in self.fields:
            return StreamsOnlyError(f"The server only streams ({quote}): add --body stream=true.")
        if self.has_answered or status not in (200, 400, 404, 405, 415, 422, 500, 501):
            return None
        if TEMPLATE_FIELD in self.fields and TEMPLATE_FIELD in said:
            return InputError(f"The server takes no template settings ({quote}): add --drop {TEMPLATE_FIELD}.")
        if NO_IMAGES.search(said) and not ONE_IMAGE.search(said):
            return InputError(f"The server takes no images for this model ({quote}): name a vision model with --model.")
        if BAD_MODEL.search(said):
            return InputError(f"The server does not know that model name ({quote}): check --model.")
        if status in (404, 405, 501) or (status == 200 and BAD_PATH.search(said)):
            return _not_a_chat_endpoint(quote)
        optional = set(self.fields) - {"model", "messages"}
        if status in (400, 422) and optional & set(re.findall(r"\w+", said)):
            return InputError(f"The server rejects a field ({quote}): change it with --body, or remove it with --drop.")
        return None

    def _request_failure(self, status: int, quote: str) -> SifError:
        wait = _retry_after(self.response.headers.get("Retry-After", ""))
        if status == 429:
            return RateLimitError(quote, wait)
        if status in (200, 408, 409, 425) or status >= 500:
            return TransientError(quote, wait)
        if status == 413:
            return TooLargeError(f"The server takes no request this large ({quote}): raise its limit, {RESUME}.")
        if status == 403 or self.has_answered:
            return RejectedError(f"The server rejects the request ({quote}): check the API key and account, {RESUME}.")
        remedy = "change its fields with --body and --drop"
        if TEMPLATE_FIELD in self.fields:
            remedy = f"add --drop {TEMPLATE_FIELD}, or {remedy}"
        return RejectedError(f"The server rejects the request ({quote}): {remedy}.")

    def _not_a_completion(self) -> SifError:
        text = self.response.text
        value = read_json(text)
        quote = f"HTTP 200: {self._words(value or text)}"
        if text.lstrip().startswith("<"):
            if self.has_answered:
                return RejectedError(f"The server now gives a web page ({quote}): log in or renew the key, {RESUME}.")
            return _not_a_chat_endpoint(quote)
        malformed = TransientError(f"the reply is not a chat completion; {quote}")
        is_garbled = value is None and not re.match(r"\s*[A-Za-z0-9]", text)
        if is_garbled or '"choices"' in text:
            return malformed
        failure = self._account_failure(200, self.redact(text)[:SEARCHED_CHARACTERS], quote)
        return failure or (malformed if self.has_answered else _not_a_chat_endpoint(quote))

    def _words(self, value: Any) -> str:
        """The message in an error or a page, in one short line."""
        while isinstance(value, dict) and (inner := value.get("error") or value.get("message") or value.get("detail")):
            value = inner
        words = self.redact(str(value))
        if words.lstrip().startswith("<"):
            markup = r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>"
            words = self.redact(html.unescape(re.sub(markup, " ", words)))
        return " ".join(words.split())[:QUOTED_CHARACTERS] or "no message"


def _not_a_chat_endpoint(quote: str) -> InputError:
    return InputError(f"The URL is not a chat endpoint ({quote}): give the base URL, which usually ends in /v1.")


def _status_in(error: Any) -> int:
    """Some gateways put the real status in the body."""
    code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
    return int(code) if re.fullmatch("[45][0-9][0-9]", code) else 200


def _check_reasoning(completion: Completion) -> None:
    answer = visible_text(completion.content)
    inline_words = len(completion.content.split()) - len(answer.split())
    has_reasoned = completion.has_reasoning or inline_words > 2  # an empty block is two tags
    thinking_off = f"""--body '{TEMPLATE_FIELD}={{"enable_thinking": false}}'"""
    if completion.finish_reason == "length" and len(answer.split()) < (FEWEST_WORDS if has_reasoned else 1):
        raise OnlyReasoningError(
            "The model spent its token limit on reasoning, and left no answer to score: raise the limit, as with "
            f"--body max_tokens=4000, or turn reasoning off, as with {thinking_off}."
        )
    if has_reasoned and not answer and completion.finish_reason != "content_filter" and not completion.is_refusal:
        raise OnlyReasoningError(
            f"The server sent reasoning and no answer: turn reasoning off, as with {thinking_off}, or raise the token "
            "limit, as with --body max_tokens=4000."
        )


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        wait = parsedate_to_datetime(value).astimezone(UTC) - datetime.now(UTC)
    except (ValueError, OverflowError):
        return None
    return max(0.0, wait.total_seconds())
