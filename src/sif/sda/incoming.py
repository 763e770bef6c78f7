"""A chat request that reaches the proxy, as a query."""

import base64
import binascii
import io
from typing import Annotated, Literal

from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from sif.errors import InputError
from sif.inputs.photos import FORMATS
from sif.records import first_complaint
from sif.responders.base import Query

MAX_PIXELS = 50_000_000
MAX_CHARACTERS = 100_000
USUAL_TOKENS = 512

Tokens = Annotated[int | None, Field(ge=1, le=4096)]


class Link(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Link | None = None


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    @property
    def parts(self) -> list[Part]:
        return [Part(type="text", text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.type == "text")


class ChatRequest(BaseModel):
    """Other fields are passed over."""

    messages: list[Message] = Field(min_length=1, max_length=1000)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: Tokens = None
    max_completion_tokens: Tokens = None
    n: Literal[1] | None = None
    stream: bool | None = None

    @classmethod
    def parse(cls, body: bytes) -> "ChatRequest":
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise InputError(f"The request cannot be used ({first_complaint(error)}).") from None

    def query(self) -> Query:
        *earlier, last = self.messages
        links = [part.image_url.url for message in self.messages for part in message.parts if part.image_url]
        if last.role != "user" or len(links) > 1:
            raise InputError("A request must end with a user's message, and hold one image at most.")
        if sum(len(message.text) for message in self.messages) > MAX_CHARACTERS:
            raise InputError(f"The messages are over {MAX_CHARACTERS:,} characters.")
        image, media_type = _image(links[0]) if links else (b"", "")
        return Query(
            0,
            last.text,
            image,
            media_type,
            temperature=self.temperature or 0,
            top_p=self.top_p or 1,
            max_tokens=self.max_completion_tokens or self.max_tokens or USUAL_TOKENS,
            before=tuple((each.role.replace("developer", "system"), each.text) for each in earlier),
        )


def _image(url: str) -> tuple[bytes, str]:
    """The proxy fetches nothing for a caller."""
    head, _, payload = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise InputError("An image must be a base64 data: URL.")
    try:
        data = base64.b64decode(payload)
        with Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name != "HEIF"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            return data, Image.MIME[image.format or "PNG"]
    except Image.DecompressionBombError:
        raise InputError(f"The image has over {MAX_PIXELS // 10**6} megapixels.") from None
    except (binascii.Error, OSError, ValueError, SyntaxError):
        raise InputError("The image cannot be read: send a JPEG, PNG or WebP.") from None
