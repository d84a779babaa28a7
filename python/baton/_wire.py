"""Messages to and from ZeroMQ frames: a JSON header, then one raw frame per array."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec
import numpy as np

from baton._messages import Message

PROTOCOL_VERSION = 1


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
    return [msgspec.json.encode(header, enc_hook=to_frame), *arrays]


def decode(frames: Sequence[bytes]) -> Envelope:
    try:
        header = msgspec.json.decode(frames[0], type=_Header)
    except msgspec.DecodeError as error:
        raise MalformedMessageError(f"the header is not valid: {error}") from error
    if header.protocol != PROTOCOL_VERSION:
        raise MalformedMessageError(f"protocol {header.protocol} is not {PROTOCOL_VERSION}", header.id)
    if header.type not in _KINDS:
        _KINDS.update({type_name(kind): kind for kind in Message.__subclasses__()})
    if header.type not in _KINDS:
        raise MalformedMessageError(f"unknown message type '{header.type}'", header.id)

    def from_frame(annotation: Any, reference: Any) -> np.ndarray:
        dtype = np.dtype(get_args(get_args(annotation)[1])[0])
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


_KINDS: dict[str, type[Message]] = {}
# NumPy computes `dtype.name` in Python at each call, which would dominate the cost of a small array.
_DTYPE_NAMES = {np.dtype(name): name for name in ("int32", "uint64", "float32")}
