"""Digests of bytes and of JSON values."""

import hashlib
import json
from typing import Any


def sha256(data: bytes) -> str:
    """The SHA-256 of `data`, in hex."""
    return hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    """The one JSON spelling that digests are taken over."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def short_digest(value: Any) -> str:
    """A file name for what was made from `value`."""
    return sha256(canonical(value))[:12]
