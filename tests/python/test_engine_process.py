"""The engine as a real process with real shared memory. The test stands in for its worker."""

import mmap
import os
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
import zmq
from engine_rig import BOTH, expected_logprobs, fresh_load, generate, plan_arena, sample, write_weights
from tiny_models import save_tiny_model

from baton._messages import ContinueGeneration, Hello, Ok, PauseGeneration, Sleep, WakeUp
from baton._wire import Envelope, decode, encode

DEADLINE_S = 120


class Worker:
    def __init__(self, router, memory, process):
        self.router, self.memory, self.process = router, memory, process
        self.ids = count(1)

    def greet(self):
        self.peer, *frames = self.router.recv_multipart()
        hello = decode(frames)
        self.router.send_multipart([self.peer, *encode(Envelope("worker", Ok(), reply_to=hello.id))])
        return hello.body

    def send(self, body):
        self.router.send_multipart([self.peer, *encode(Envelope("worker", body, id=next(self.ids)))])

    def receive(self):
        return decode(self.router.recv_multipart()[1:]).body

    def call(self, body):
        self.send(body)
        return self.receive()

    def wake_with(self, load, size, model):
        """Hands over a new arena, as after a sleep that discarded the old one."""
        size += -size % mmap.PAGESIZE
        descriptor = os.memfd_create("test-arena")
        os.ftruncate(descriptor, size)
        self.send(WakeUp(0, BOTH))
        with self.memory.accept()[0] as connection:
            assert connection.recv(16) == b"arena\n"
            socket.send_fds(connection, [size.to_bytes(8, "little")], [descriptor])
        assert self.receive() == Ok()
        write_weights(torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8), load, model)
        os.close(descriptor)

    def engine_maps_arena(self):
        return "test-arena" in Path(f"/proc/{self.process.pid}/maps").read_text()


@pytest.fixture
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sockets")
    endpoint = f"ipc://{folder}/worker"
    with zmq.Context.instance().socket(zmq.ROUTER) as router, socket.socket(socket.AF_UNIX) as memory:
        router.linger, router.rcvtimeo = 0, 1000 * DEADLINE_S
        router.bind(endpoint)
        memory.settimeout(DEADLINE_S)
        memory.bind(str(folder / "memory"))
        memory.listen()
        with subprocess.Popen([sys.executable, "-m", "baton._engine", endpoint, "3"]) as process:
            yield Worker(router, memory, process)
            process.kill()


def test_the_process_generates_across_sleeps_and_pauses_between_tokens(worker, tmp_path):
    folders = [save_tiny_model(tmp_path / str(seed), seed=seed) for seed in range(2)]
    load, size = plan_arena(folders[0], layout="transposed", memory_socket=worker.memory.getsockname())
    assert worker.greet() == Hello("engine", 3)
    assert worker.call(load) == Ok()
    for version, model in enumerate(map(fresh_load, folders)):
        worker.wake_with(load, size, model)
        assert worker.engine_maps_arena()
        assert worker.call(ContinueGeneration(version)) == Ok()

        worker.send(generate([sample([1, 2])], max_new_tokens=10**9))
        (short,) = worker.call(generate([sample([3, 4, 5])])).samples
        (endless,) = worker.call(PauseGeneration(version, abort=True)).samples
        assert worker.receive() == Ok()
        assert (short.finish, endless.finish) == ("length", "aborted")
        for result in (short, endless):
            assert set(result.versions) == {version}
            np.testing.assert_allclose(result.logprobs, expected_logprobs(model, result), atol=1e-4)

        assert worker.call(Sleep(version, BOTH)) == Ok()
        assert not worker.engine_maps_arena()
