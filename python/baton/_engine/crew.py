"""The ranks of one engine, and the small messages that keep them in step.

These go over sockets of their own. Unlike a collective, a socket can be watched together with the
worker's, and tells which rank is late or gone.
"""

from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import TypeVar

from msgspec import Struct, msgpack
from torch._C._distributed_c10d import Store

from baton._engine.meeting import AbsentError, meet
from baton._engine.votes import Vote

# How long a rank whose collective has failed listens for the cause.
_CAUSE_S = 0.2


class Drawn(Struct, tag=True):
    """A step's tokens with their log-probabilities, or why there are none."""

    tokens: list[tuple[int, float]]
    failure: str | None = None


class _Farewell(Struct, tag=True):
    reason: str


_Said = TypeVar("_Said", Vote, Drawn)
_decode = msgpack.Decoder(Vote | Drawn | _Farewell).decode


class CrewLostError(Exception):
    pass


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    return f"engine rank{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}"


class Crew:
    """Once `lost` has a reason, it keeps it: collectives cannot be taken up again part way."""

    def __init__(self, rank: int, ranks: int, timeout_s: float) -> None:
        self.rank, self.ranks, self.timeout_s = rank, ranks, timeout_s
        self.lost: str | None = None
        self._peers: dict[Connection, int] = {}

    def connect(self, store: Store, socket_path: str, timeout_s: float) -> None:
        try:
            self._peers = meet(store, self.rank, self.ranks, socket_path, timeout_s)
        except AbsentError as error:
            raise self._disband(f"waited {timeout_s:g}s for {name_ranks(error.ranks)} to start") from error

    @property
    def descriptors(self) -> list[int]:
        return [peer.fileno() for peer in self._peers]

    @property
    def has_spoken(self) -> bool:
        return bool(self._peers and wait(self._peers, timeout=0))

    def exchange(self, own: _Said) -> list[_Said]:
        """What each rank has said, by rank."""
        self._send(own)
        said = {self.rank: own}
        deadline = monotonic() + self.timeout_s
        while awaited := {peer: rank for peer, rank in self._peers.items() if rank not in said}:
            if not (ready := wait(awaited, max(deadline - monotonic(), 0))):
                raise self._disband(
                    f"waited {self.timeout_s:g}s for {name_ranks(awaited.values())} to answer"
                )
            for peer, rank in awaited.items():
                if peer in ready:
                    message = self._receive(peer)
                    if isinstance(message, _Farewell):
                        raise self._disband(message.reason)
                    assert isinstance(message, type(own))
                    said[rank] = message
        return [said[rank] for rank in range(self.ranks)]

    def break_up(self, failure: str) -> None:
        """After an error in a forward pass, which may have left the others in a collective."""
        causes: list[str] = []
        while not causes and (ready := wait(self._peers, _CAUSE_S)):
            messages = [self._receive(peer) for peer in self._peers if peer in ready]
            causes = [message.reason for message in messages if isinstance(message, _Farewell)]
        self._disband(causes[0] if causes else f"{name_ranks([self.rank])} failed: {failure}")

    def _send(self, message: Vote | Drawn | _Farewell) -> None:
        for peer in self._peers:
            # Reading tells why a peer has gone.
            with suppress(ConnectionError):
                peer.send_bytes(msgpack.encode(message))

    def _receive(self, peer: Connection) -> Vote | Drawn | _Farewell:
        try:
            message: Vote | Drawn | _Farewell = _decode(peer.recv_bytes())
        except (EOFError, OSError):
            return _Farewell(f"{name_ranks([self._peers[peer]])} has ended")
        return message

    def _disband(self, reason: str) -> CrewLostError:
        self.lost = reason
        self._send(_Farewell(reason))
        while self._peers:
            self._peers.popitem()[0].close()
        return CrewLostError(reason)
