"""Messages to and from ZeroMQ frames: a JSON header, then one raw frame per array."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import msgspec
import numpy as np

from baton._messages import Message

PROTOCOL_VERSION = 1

MAX_FRAMES = 1 << 20
MAX_HEADER_BYTES = 64 << 20
MAX_FRAME_BYTES = 256 << 20
MAX_MESSAGE_BYTES = 16 << 30
MAX_NESTING = 48


class OversizeMessageError(ValueError):
    pass


class MalformedMessageError(ValueError):
    def __init__(self, reason: str, request_id: int | None = None) -> None:
        super().__init__(reason)
        self.request_id = request_id


@dataclass(frozen=True)
class Envelope:
    """A request has an `id`, a reply has `reply_to`, and a notice has neither."""

    incarnation: str
    body: Message
    id: int | None = None
    reply_to: int | None = None


class _Header(msgspec.Struct, omit_defaults=True):
    protocol: int
    incarnation: str
    type: str
    body: Any
    id: int | None = None
    reply_to: int | None = None


def type_name(kind: type[Message]) -> str:
    return re.sub("(?<=.)([A-Z])", r"_\1", kind.__name__).lower()


def encode(envelope: Envelope) -> list[bytes]:
    arrays: list[bytes] = []

    def to_frame(array: np.ndarray) -> dict[str, object]:
        arrays.append(array.tobytes())
        return {"frame": len(arrays), "dtype": _DTYPE_NAMES[array.dtype]}

    body = envelope.body
    header = _Header(
        PROTOCOL_VERSION, envelope.incarnation, type_name(type(body)), body, envelope.id, envelope.reply_to
    )
    frames = [msgspec.json.encode(header, enc_hook=to_frame), *arrays]
    if excess := _excess_of(frames):
        raise OversizeMessageError(f"cannot send '{header.type}': {excess}")
    return frames


def decode(frames: Sequence[bytes]) -> Envelope:
    if excess := _excess_of(frames):
        raise MalformedMessageError(excess)
    try:
        header = msgspec.json.decode(frames[0], type=_Header)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedMessageError(f"the header is not valid: {error}") from error
    if header.protocol != PROTOCOL_VERSION:
        raise MalformedMessageError(f"protocol {header.protocol} is not {PROTOCOL_VERSION}", header.id)
    if header.type not in _KINDS:
        _KINDS.update({type_name(kind): kind for kind in Message.__subclasses__()})
    if header.type not in _KINDS:
        raise MalformedMessageError(f"unknown message type '{header.type:.64}'", header.id)

    def from_frame(annotation: Any, reference: Any) -> np.ndarray:
        dtype = _dtype_in(annotation)
        match reference:
            case {"frame": int(frame), "dtype": name} if (
                0 < frame < len(frames) and name == _DTYPE_NAMES[dtype]
            ):
                return np.frombuffer(frames[frame], dtype)
        raise ValueError(f"expected a frame of {dtype}")

    try:
        body = msgspec.convert(header.body, _KINDS[header.type], dec_hook=from_frame)
    except msgspec.ValidationError as error:
        raise MalformedMessageError(f"{header.type}: {error}", header.id) from error
    return Envelope(header.incarnation, body, header.id, header.reply_to)


@cache
def _dtype_in(annotation: Any) -> np.dtype:
    dtype: np.dtype = np.dtype(get_args(get_args(annotation)[1])[0])
    return dtype


def _excess_of(frames: Sequence[bytes]) -> str | None:
    sizes = [len(frame) for frame in frames]
    for what, amount, limit in (
        ("frames", len(sizes), MAX_FRAMES),
        ("bytes of header", sizes[0], MAX_HEADER_BYTES),
        ("bytes in one frame", max(sizes), MAX_FRAME_BYTES),
        ("bytes", sum(sizes), MAX_MESSAGE_BYTES),
    ):
        if amount > limit:
            return f"the message has {amount} {what}, and the limit is {limit}"
    if _nests_too_deeply(frames[0]):
        return f"the header nests deeper than the limit of {MAX_NESTING} levels"
    return None


def _nests_too_deeply(header: bytes) -> bool:
    """msgspec has no such limit: it recurses as far as the interpreter lets it."""
    if header.count(b"[") + header.count(b"{") <= MAX_NESTING:
        return False
    unescaped = header.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(_BRACES_AS_BRACKETS, _ALL_BUT_MARKS), np.uint8)
    steps = (marks == ord("[")).view(np.int8) - (marks == ord("]")).view(np.int8)
    steps[np.logical_xor.accumulate(marks == ord('"'))] = 0
    # The sum moves by one, so it passes the limit before it can wrap around.
    return bool(steps.cumsum(dtype=np.int8).max() > MAX_NESTING)


_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_KINDS: dict[str, type[Message]] = {}
# NumPy computes `dtype.name` in Python at each call, which would dominate the cost of a small array.
_DTYPE_NAMES = {np.dtype(name): name for name in ("int32", "uint64", "float32")}
