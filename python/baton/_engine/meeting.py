"""How the ranks of one engine connect to each other: by Unix sockets on one host, and otherwise by TCP."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic

import msgspec
from torch._C._distributed_c10d import Store

# How long a caller may take to give its secret.
_SECRET_S = 5


class AbsentError(Exception):
    def __init__(self, ranks: list[int]) -> None:
        self.ranks = ranks


class _Card(msgspec.Struct):
    """Where a rank listens, and each caller's secret. Only the job's user can read the store."""

    address: str | tuple[str, int]
    secrets: list[bytes]


def meet(store: Store, rank: int, ranks: int, socket_path: str, timeout_s: float) -> dict[Connection, int]:
    """A connection to each other rank. Raises AbsentError."""
    deadline = monotonic() + timeout_s

    def exchange(topic: str, own: bytes) -> list[bytes]:
        keys = [f"crew/{topic}/{each}" for each in range(ranks)]
        store.set(keys[rank], own)  # type: ignore[arg-type]
        with suppress(RuntimeError):
            store.wait(keys, timedelta(seconds=timeout_s))
        if absent := [each for each, key in enumerate(keys) if not store.check([key])]:
            raise AbsentError(absent)
        return [store.get(key) for key in keys]

    host = os.environ.get("BATON_HOST_ADDRESS", "")
    with ExitStack() as listening:
        server = listening.enter_context(_listen(socket_path, ranks))
        if len(set(exchange("host", f"[{host}]".encode()))) > 1:
            server = listening.enter_context(socket.create_server((host, 0), backlog=ranks))
        own = _Card(server.getsockname(), [secrets.token_bytes() for _ in range(ranks)])
        cards = [msgspec.json.decode(each, type=_Card) for each in exchange("card", msgspec.json.encode(own))]
        peers = {}
        for other in range(rank):
            with socket.socket(server.family) as client:
                client.settimeout(timeout_s)
                client.connect(cards[other].address)
                client.sendall(cards[other].secrets[rank])
                peers[_connection(client)] = other
        awaited = {own.secrets[other]: other for other in range(rank + 1, ranks)}
        while awaited:
            if (left_s := deadline - monotonic()) <= 0:
                raise AbsentError(list(awaited.values()))
            server.settimeout(left_s)
            with suppress(TimeoutError, ConnectionError), server.accept()[0] as caller:
                caller.settimeout(_SECRET_S)
                if (secret := caller.recv(len(own.secrets[0]))) in awaited:
                    peers[_connection(caller)] = awaited.pop(secret)
    return peers


@contextmanager
def _listen(path: str, backlog: int) -> Iterator[socket.socket]:
    # An engine that was killed while it waited here has left its socket.
    Path(path).unlink(missing_ok=True)
    with socket.create_server(path, family=socket.AF_UNIX, backlog=backlog) as server:
        yield server
    Path(path).unlink()


def _connection(link: socket.socket) -> Connection:
    link.setblocking(True)
    if link.family == socket.AF_INET:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(link.detach())
