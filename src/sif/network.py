"""One POST to a server that is not trusted: bounded in size and time, and carrying nothing from the environment."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass

import anyio
import httpx

from sif.errors import InputError

MAX_REPLY_BYTES = 1 << 20


class ReplyTooLargeError(httpx.TransportError):
    pass


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx.Headers
    body: bytes


def checked_url(url: str) -> httpx.URL:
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


def plain_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(
        trust_env=False,
        follow_redirects=False,
        verify=ssl.create_default_context(),
        timeout=httpx.Timeout(None, connect=15),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        headers={"Accept-Encoding": "identity"},  # a small compressed reply can unpack to any size
    )


async def post(
    client: httpx.AsyncClient, url: httpx.URL, body: bytes, headers: Mapping[str, str], seconds: float
) -> Response:
    with anyio.move_on_after(seconds):
        async with client.stream("POST", url, content=body, headers=headers) as response:
            received = bytearray()
            async for chunk in response.aiter_raw():
                received += chunk
                if len(received) > MAX_REPLY_BYTES:
                    raise ReplyTooLargeError(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
            return Response(response.status_code, response.headers, bytes(received))
    raise httpx.ReadTimeout(f"no whole reply in {seconds:g} s")
