"""Numbers that stand for content."""

from hashlib import blake2b

from msgspec import json


def content_key(content: object) -> int:
    """The same in every process."""
    return int.from_bytes(blake2b(json.encode(content), digest_size=8).digest())
