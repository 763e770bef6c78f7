"""The master key, and the file that holds it."""

import hmac
import re
import secrets
from pathlib import Path

from sif.errors import InputError
from sif.files import read_bytes, write_whole

KEY_BYTES = 32


def read_key(path: Path) -> bytes:
    """32 bytes, raw or as 64 hex digits."""
    data = read_bytes(path, 4096)
    if digits := re.fullmatch(rb"(?:\xef\xbb\xbf)?\s*([0-9a-fA-F]{64})\s*", data):
        return bytes.fromhex(digits[1].decode())
    if len(data) != KEY_BYTES:
        raise InputError(f"{path} is not a key: it must hold 64 hex digits (`openssl rand -hex 32`) or 32 raw bytes.")
    return data


def write_key(path: Path, key: bytes | None = None) -> bytes:
    """Store the key, by default a fresh one from the operating system."""
    key = key or secrets.token_bytes(KEY_BYTES)
    write_whole(path, f"{key.hex()}\n".encode())
    return key


def new_salt() -> str:
    """What keeps a new set's keys from any other's, even under the same master key."""
    return secrets.token_hex(KEY_BYTES)


def derived_key(key: bytes, purpose: str) -> bytes:
    """A key for one purpose. It tells nothing of the key that it comes from."""
    return hmac.digest(key, purpose.encode(), "sha256")


def key_check(key: bytes) -> str:
    """Tells the right key from a wrong one, and tells nothing about it."""
    return derived_key(key, "key check").hex()
