"""A rig's workers as a job across hosts. The hosts are names on this machine, joined by TCP on loopback."""

import contextlib
import json
import socket
import threading
from pathlib import Path

import zmq

from baton import _messages as wire


class UpdateWeights(wire.UpdateWeights):
    itinerary: dict | None = None


class Updated(wire.Updated):
    streamed: dict | None = None


class Wire:
    """Stands before one worker's port, and counts what that worker sends to other hosts."""

    def __init__(self, endpoint):
        self.sent = 0
        self._port = int(endpoint.rsplit(":", 1)[1])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connections = []
        self._lock = threading.Lock()
        self.endpoint = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                asker, _ = self._listener.accept()
                try:
                    worker = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    asker.close()
                    continue
                self._connections += asker, worker
                for ends in (asker, worker, False), (worker, asker, True):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, destination, counts):
        with contextlib.suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                with self._lock:
                    self.sent += len(data) * counts
                destination.sendall(data)
            destination.shutdown(socket.SHUT_RDWR)

    def hang_up(self):
        """Ends the connections that are open. New ones can be made."""
        while self._connections:
            _end(self._connections.pop())

    def close(self):
        _end(self._listener)
        self.hang_up()


def _end(connection):
    with connection, contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Hosts:
    """What the coordinator of such a job does for its workers. `names` has each worker's host."""

    def __init__(self, names, folder, router):
        self.names = names
        self.round = 0
        self.wires = {}
        # The workers that keep the hosts' mirrors, from the one that the trainers feed.
        self.chain = [worker for worker, name in enumerate(names) if names.index(name) == worker]
        self._folder = Path(folder)
        self._addresses = {}
        self._told = {}
        (server_public, server_secret), (client_public, client_secret) = (
            map(bytes.decode, zmq.curve_keypair()) for _ in range(2)
        )
        router.curve_server, router.curve_secretkey = True, server_secret.encode()
        invitation = {
            "protocol": 1,
            "address": "127.0.0.1",
            "port": 0,
            "keys": {
                "server_public": server_public,
                "server_secret": server_secret,
                "client_public": client_public,
                "client_secret": client_secret,
            },
            "lease_s": 60.0,
            "startup_timeout_s": 120.0,
            "launched": [],
            "open": [],
        }
        self._invitation = self._folder / "invitation.json"
        self._invitation.touch(0o600)
        self._invitation.write_text(json.dumps(invitation))
        for name in set(names):
            (self._folder / name).mkdir()

    def close(self):
        for each in self.wires.values():
            each.close()

    def folder_of(self, worker):
        return self._folder / self.names[worker]

    def arguments_of(self, worker):
        return [f"--host={self.names[worker]}", f"--invitation={self._invitation}"]

    def hear(self, message, frames):
        """Returns the message with what the Python side of the wire leaves out."""
        body = json.loads(frames[0])["body"]
        if isinstance(message, wire.Hello):
            if message.index in self.wires:
                self.wires[message.index].close()
            self.wires[message.index] = Wire(body["address"]["endpoint"])
            self._addresses[message.index] = body["address"] | {
                "endpoint": self.wires[message.index].endpoint
            }
            self._told[message.index] = []
        return Updated(**body) if isinstance(message, wire.Updated) else message

    def update_for(self, worker, version, from_trainers=True):
        """In the current round."""
        own = [self.names[depot] for depot in self.chain].index(self.names[worker])
        news = [address for address in self._addresses.values() if address not in self._told[worker]]
        self._told[worker] += news
        # A worker knows its own port, and not the wire before it.
        others = [address for address in news if address["worker"] != worker]
        itinerary = {"round": self.round, "from_trainers": from_trainers, "relays": self.chain[own::-1]}
        return UpdateWeights(version, itinerary | {"addresses": others})
