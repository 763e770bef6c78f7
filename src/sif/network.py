"""One POST to a server that is not trusted: bounded in size and time, and carrying nothing from the environment."""

import io
import json
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass

import anyio
import httpx

from sif.errors import InputError

MAX_REPLY_BYTES = 1 << 20
MAX_STREAM_BYTES = 16 << 20  # a stream wraps each token in some 300 bytes
CONNECT_SECONDS = 15
END_OF_STREAM = re.compile(rb"[\r\n]data: ?\[DONE\]\s*$")


class BadReplyError(httpx.TransportError):
    """A reply that is too large, or cannot be unpacked."""


@dataclass(frozen=True)
class Response:
    """A whole reply, decompressed."""

    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def text(self) -> str:
        """In the charset that the reply declares, or else in the one that JSON's rules give."""
        declared = httpx.Response(self.status, headers=self.headers).charset_encoding
        if declared and "punycode" in declared:  # Python's decoder for it takes quadratic time
            declared = None
        try:
            text = self.body.decode(declared or json.detect_encoding(self.body), errors="replace")
        except (LookupError, ValueError):  # not the name of a charset
            text = self.body.decode(errors="replace")
        return text.removeprefix("\N{BYTE ORDER MARK}")


def checked_url(url: str) -> httpx.URL:
    """An http or https URL without a password. No message repeats it, since it may hold a key."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise InputError("That is not a URL: give one such as https://host/v1.")
    if parsed.userinfo:
        raise InputError("The URL holds a user name or password: put it in --header 'Authorization: …' instead.")
    return parsed


def public_url(url: httpx.URL) -> str:
    """Without the query, which may hold a key."""
    return str(url.copy_with(query=None, fragment=None)).rstrip("/")


def plain_client(url: httpx.URL) -> httpx.AsyncClient:
    """A client for this URL that uses no proxy or stored password, and follows no redirect."""
    # Loading the system's certificates is slow, and plain HTTP needs none. A bare context trusts nobody.
    tls = ssl.create_default_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.AsyncClient(
        trust_env=False,
        follow_redirects=False,
        verify=tls,
        timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        headers={"Accept-Encoding": "identity"},
    )


async def post(
    client: httpx.AsyncClient, url: httpx.URL, body: bytes, headers: Mapping[str, str], seconds: float
) -> Response:
    """Send `body` and read the whole reply within `seconds`, or raise an `httpx.TransportError`."""
    with anyio.move_on_after(seconds):
        async with client.stream("POST", url, content=body, headers=headers) as response:
            is_stream = "event-stream" in response.headers.get("Content-Type", "")
            limit = MAX_STREAM_BYTES if is_stream else MAX_REPLY_BYTES
            received = bytearray()
            async for chunk in response.aiter_raw():
                received += chunk
                _check_size(received, limit)
                if END_OF_STREAM.search(received[-32:]):  # some servers then leave the connection open
                    break
        return Response(response.status_code, response.headers, _decompressed(bytes(received), response.headers, limit))
    raise httpx.ReadTimeout(f"no whole reply in {seconds:g} s")


def _decompressed(body: bytes, headers: httpx.Headers, limit: int) -> bytes:
    """A small reply can unpack to any size. urllib3 stops at a limit, which httpx cannot."""
    if "Content-Encoding" not in headers:
        return body
    import urllib3

    coding = {"Content-Encoding": headers["Content-Encoding"]}
    try:
        unpacked = urllib3.HTTPResponse(io.BytesIO(body), coding, preload_content=False).read(limit + 1)
    except urllib3.exceptions.HTTPError:
        raise BadReplyError("its reply cannot be decompressed") from None
    _check_size(unpacked, limit)
    return unpacked


def _check_size(body: bytes | bytearray, limit: int) -> None:
    if len(body) > limit:
        raise BadReplyError(f"its reply is over {limit:,} bytes")
