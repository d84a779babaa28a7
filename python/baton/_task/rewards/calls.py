"""What the pool and its processes tell each other: MessagePack, each message after its length."""

import mmap
import struct
from typing import Any

from msgspec import Struct, msgpack

from baton._messages import Error, RewardOutcome

LENGTH = struct.Struct("<Q")
# For a call that is no longer wanted to end by itself, before its process is killed.
GRACE_S = 1.0
MAX_CALLS_PER_PROCESS = 256


class Response(Struct):
    id: int
    text: str
    text_with_special_tokens: str | None
    tokens: list[int]
    sampled: list[bool] | None
    """Absent if every token was."""
    truncated: bool
    metadata: str
    """As JSON."""


class Group(Struct):
    """Samples of one prompt: all of them, or one."""

    index: int
    row: int
    example: str
    """See `examples.py`."""
    prompt_tokens: list[int]
    prompt_text: str | None
    version: int
    responses: list[Response]


class Load(Struct, tag=True):
    job: dict[str, Any]


class Call(Struct, tag=True):
    id: int
    function: int
    """Among the reward functions, which the filter follows."""
    seconds: float
    group: Group
    rewards: list[float | None]
    """For the filter."""


class Cancel(Struct, tag=True):
    id: int


class Function(Struct):
    key: str
    text: str
    style: str
    columns: list[str]
    """Those that it cannot be called without."""


class Loaded(Struct, tag=True):
    functions: list[Function]
    concurrency: int


class Refused(Struct, tag=True):
    error: Error


class Value(Struct):
    outcome: RewardOutcome
    number: float = 0.0
    cause: str = ""


class Waiting(Struct, tag=True):
    """The call awaits something, so its process can begin another."""

    id: int


class Done(Struct, tag=True):
    id: int
    values: list[Value]
    """One for each sample, or one that stands for all."""
    extras: list[tuple[str, float]] = []


class Stuck(Struct, tag=True):
    """The call was cancelled or is out of time, and goes on regardless."""

    id: int


Order = Load | Call | Cancel
Report = Loaded | Refused | Waiting | Done | Stuck
ORDERS: msgpack.Decoder[Order] = msgpack.Decoder(Order)
REPORTS: msgpack.Decoder[Report] = msgpack.Decoder(Report)


def frame(message: Order | Report) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


class Pulse:
    """Shared memory that says which call holds a process, even while that process can say nothing."""

    _LAYOUT = struct.Struct("QQd")
    BYTES = _LAYOUT.size
    NOBODY = 0

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, self.BYTES)
        self._beats = 0

    def beat(self, call: int = NOBODY, seconds_left: float = 0.0) -> None:
        self._beats += 1
        self._memory[:] = self._LAYOUT.pack(self._beats, call, seconds_left)

    def read(self) -> tuple[int, int, float]:
        """The count of beats, the call and its seconds left. A torn reading differs from the next."""
        return self._LAYOUT.unpack(self._memory[:])
