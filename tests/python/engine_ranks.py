"""Engines as real processes with real shared memory. The test stands in for their workers."""

import ctypes
import mmap
import multiprocessing
import os
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import torch
import zmq
from transformers.models.auto.configuration_auto import model_type_to_module_name

from baton._engine.__main__ import main
from baton._engine.support import SPLITTABLE_FAMILIES
from baton._messages import ContinueGeneration, Ok, WakeUp
from baton._wire import Envelope, decode, encode

DEADLINE_S = 120

# Importing takes seconds, so ranks are forked from a process that has done only that.
_FORKS = multiprocessing.get_context("forkserver")
_MODULES = [model_type_to_module_name(family) for family in SPLITTABLE_FAMILIES]
_FORKS.set_forkserver_preload(
    [main.__module__, *(f"transformers.models.{name}.modeling_{name}" for name in _MODULES)]
)


class Worker:
    def __init__(self, stack):
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.endpoint, self.memory_socket = f"ipc://{folder}/worker", f"{folder}/memory"
        self.router = stack.enter_context(zmq.Context.instance().socket(zmq.ROUTER))
        self.router.linger, self.router.rcvtimeo = 0, 1000 * DEADLINE_S
        self.router.bind(self.endpoint)
        self.memory = stack.enter_context(socket.create_server(self.memory_socket, family=socket.AF_UNIX))
        self.memory.settimeout(DEADLINE_S)
        self.replies = {}
        self._ids = count(1)

    def greet(self):
        self._peer, *frames = self.router.recv_multipart()
        hello = decode(frames)
        self.router.send_multipart([self._peer, *encode(Envelope("worker", Ok(), reply_to=hello.id))])
        return hello.body

    def send(self, body):
        request_id = next(self._ids)
        self.router.send_multipart([self._peer, *encode(Envelope("worker", body, id=request_id))])
        return request_id

    def wait(self, request_id):
        while request_id not in self.replies:
            reply = decode(self.router.recv_multipart()[1:])
            self.replies[reply.reply_to] = reply.body
        return self.replies[request_id]

    def call(self, body):
        return self.wait(self.send(body))

    def wake(self, size):
        """Hands over a new arena, as after a sleep that discarded the old one, and returns its bytes."""
        size += -size % mmap.PAGESIZE
        descriptor = ctypes.CDLL(None).memfd_create(b"test-arena", 1)
        os.ftruncate(descriptor, size)
        request_id = self.send(WakeUp(0, ["weights", "kv_cache"]))
        with self.memory.accept()[0] as connection:
            assert connection.recv(16) == b"arena\n"
            socket.send_fds(connection, [size.to_bytes(8, "little")], [descriptor])
        assert self.wait(request_id) == Ok()
        arena = torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
        os.close(descriptor)
        return arena


class Ranks:
    """The processes of one engine, which have said hello."""

    def __init__(self, stack, sizes, timeout_s, layout):
        self.sizes, self._timeout_s, self._layout = sizes, timeout_s, layout
        self.workers = [Worker(stack) for _ in range(sizes.ranks)]
        self.processes = []
        for rank, worker in enumerate(self.workers):
            self.processes.append(process := _FORKS.Process(target=_serve, args=(worker.endpoint, rank)))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        for worker in self.workers:
            worker.greet()

    def plan(self, weights, rank, startup_timeout_s=DEADLINE_S):
        return weights.load(
            self.sizes,
            rank,
            self._layout,
            memory_socket=self.workers[rank].memory_socket,
            rendezvous=str(Path(self.workers[0].memory_socket).with_name("store")),
            startup_timeout_s=startup_timeout_s,
            timeout_s=self._timeout_s,
        )

    def start(self, weights):
        loads = [worker.send(self.plan(weights, rank)[0]) for rank, worker in enumerate(self.workers)]
        assert self.wait(loads) == [Ok()] * len(loads)
        self.wake(weights)
        assert self.call(ContinueGeneration(0)) == [Ok()] * len(loads)
        return self

    def wake(self, weights):
        self.arenas = []
        for rank, worker in enumerate(self.workers):
            _, content = self.plan(weights, rank)
            self.arenas.append(worker.wake(len(content))[: len(content)].copy_(content))

    def send(self, body):
        return [worker.send(body) for worker in self.workers]

    def wait(self, request_ids):
        return [worker.wait(each) for worker, each in zip(self.workers, request_ids, strict=True)]

    def call(self, body):
        return self.wait(self.send(body))


@contextmanager
def running_ranks(sizes, timeout_s=DEADLINE_S / 2, layout="canonical"):
    with ExitStack() as stack:
        yield Ranks(stack, sizes, timeout_s, layout)


def _serve(endpoint, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    main(endpoint, rank)
