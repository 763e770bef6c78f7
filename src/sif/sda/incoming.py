"""A chat request that reaches the proxy, as a query."""

import base64
import binascii
import io
import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from sif.errors import InputError
from sif.inputs.photos import FORMATS, encode
from sif.records import first_complaint
from sif.responders.base import Query

MAX_PIXELS = 50_000_000
WORKING_PIXELS = 4_200_000
MAX_CHARACTERS = 100_000
USUAL_TOKENS = 512

Tokens = Annotated[int | None, Field(ge=1, le=4096)]


class Link(BaseModel):
    """Where an image is."""

    url: str


class Part(BaseModel):
    """A text or an image in a message."""

    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Link | None = None


class Message(BaseModel):
    """One turn of a chat."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    @property
    def parts(self) -> list[Part]:
        """The content as a list, however it was sent."""
        return [Part(type="text", text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        """The text parts, a line each."""
        return "\n".join(part.text for part in self.parts if part.type == "text")


class ChatRequest(BaseModel):
    """The fields that the proxy reads. Others are passed over."""

    messages: list[Message] = Field(min_length=1, max_length=1000)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: Tokens = None
    max_completion_tokens: Tokens = None
    n: Literal[1] | None = None
    stream: bool | None = None


@dataclass(frozen=True)
class Incoming:
    """A request that has been checked."""

    query: Query  # with the image as it was sent
    reduced: Query  # for local models: the same, unless the image has over WORKING_PIXELS
    stream: bool


def read_request(body: bytes | bytearray) -> Incoming:
    """Check a request's fields and its image. An `InputError` is fit for the caller to see."""
    try:
        chat = ChatRequest.model_validate_json(body)
    except ValidationError as error:
        raise InputError(f"The request cannot be used ({first_complaint(error)}).") from None
    *earlier, last = chat.messages
    links = [part.image_url.url for message in chat.messages for part in message.parts if part.image_url]
    if last.role != "user" or len(links) > 1:
        raise InputError("A request must end with a user's message, and hold one image at most.")
    if sum(len(message.text) for message in chat.messages) > MAX_CHARACTERS:
        raise InputError(f"The messages are over {MAX_CHARACTERS:,} characters.")
    query = Query(
        index=0,
        prompt=last.text,
        image=b"",
        temperature=chat.temperature or 0,
        top_p=chat.top_p or 1,
        max_tokens=chat.max_completion_tokens or chat.max_tokens or USUAL_TOKENS,
        before=tuple((message.role.replace("developer", "system"), message.text) for message in earlier),
    )
    as_sent, reduced = _with_image(query, links[0]) if links else (query, query)
    return Incoming(as_sent, reduced, bool(chat.stream))


def pixels_in(query: Query) -> int:
    """The area of a query's image, from its header."""
    return math.prod(Image.open(io.BytesIO(query.image)).size) if query.image else 0


def _with_image(query: Query, url: str) -> tuple[Query, Query]:
    """With the image as it was sent, and at a size for local models. The proxy fetches nothing for a caller."""
    head, _, payload = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise InputError("An image must be a base64 data: URL.")
    try:
        data = base64.b64decode(payload)
        with Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name != "HEIF"]) as image:
            pixels = image.width * image.height
            if pixels > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            as_sent = replace(query, image=data, media_type=Image.MIME[image.format or "PNG"])
            if pixels <= WORKING_PIXELS:
                return as_sent, as_sent
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            smaller = rgb.reduce(math.ceil(math.sqrt(pixels / WORKING_PIXELS)))
            return as_sent, replace(query, image=encode(smaller, "JPEG", quality=95), media_type="image/jpeg")
    except Image.DecompressionBombError:
        raise InputError(f"The image has over {MAX_PIXELS // 10**6} megapixels.") from None
    except (binascii.Error, OSError, ValueError, SyntaxError):
        raise InputError("The image cannot be read: send a JPEG, PNG or WebP.") from None
