"""A real worker with its real engine. The test plays the coordinator and the trainer."""

import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import msgspec
import numpy as np
import psutil
import pytest
import torch
import zmq
from jobs import PROGRAMS
from transformers import AutoModelForCausalLM

from baton import _messages as wire
from baton._channel import Channel
from baton._model.logprobs import candidate_logprobs
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._publisher import Publisher
from baton._wire import Envelope, decode, encode

# Every way that weights reach an engine, as a rig's device and whether its trainer is on another worker.
TRANSPORTS = [
    pytest.param(("cpu", False), id="shared_memory"),
    pytest.param(("cpu", True), id="shared_memory_between_workers"),
    pytest.param(("cuda:0", False), id="cuda_ipc", marks=pytest.mark.gpu),
    pytest.param(("cuda:0", True), id="nccl", marks=pytest.mark.gpu),
]
TAGS = ["weights", "kv_cache"]
PROBE = wire.Logprobs(np.arange(24, dtype=np.int32) * 7 % 16, np.arange(16, dtype=np.int32))

# What only the coordinator and a worker say to each other.
_FIELDS = {
    "Start": """device threads python spill_folder model_folder dtype manifest quantization_config moe_layout
        max_batch asleep bucket_bytes timeout_s digest probe probe_tolerance faults engine trainer source
        feeds trainer_command
        trainer_directory""",
    "UpdateWeights": "version",
    "Updated": "digest traffic",
    "PhaseStarted": "version phase",
    "PhaseEnded": "version phase status seconds",
    "FaultFired": "fault",
    "ProcessExited": "role clean how",
}
_TYPES = {
    name: msgspec.defstruct(name, names.split(), bases=(wire.Message,)) for name, names in _FIELDS.items()
}
UpdateWeights, Updated = _TYPES["UpdateWeights"], _TYPES["Updated"]


def fault(at, version, action, seconds=0):
    return {"at": at, "worker": 0, "version": version, "action": action, "seconds": seconds}


def samples(count, prompt=(1, 2, 3)):
    tokens, floats = np.empty(0, np.int32), np.empty(0, np.float32)
    prompt = np.array(prompt, np.int32)
    return [
        wire.Sample(index, 0, index, prompt, tokens, floats, tokens, "unfinished") for index in range(count)
    ]


class WorkerRig:
    def __init__(self, model_folder, device="cpu", separate=False, **settings):
        """With `separate`, the trainer is behind a second worker on the same CPU or GPU."""
        self.folder, self.device = model_folder, device
        self.model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32).to(device)
        self.version = -1
        self.notices = []
        self._replies = {}
        self._ids = itertools.count(1)
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")
        sockets = self._sockets.name
        self._router = zmq.Context.instance().socket(zmq.ROUTER)
        self._router.linger = 0
        self._router.bind(coordinator := f"ipc://{sockets}/coordinator")
        self.workers = [
            psutil.Popen(
                [
                    PROGRAMS / "baton-worker",
                    f"--index={index}",
                    f"--coordinator={coordinator}",
                    f"--folder={sockets}",
                ],
                env=os.environ | {"NCCL_HOSTID": f"test-{index}"},
                stdin=subprocess.DEVNULL,
            )
            for index in range(2 if separate else 1)
        ]
        self.worker = self.workers[0]
        self._publisher = Publisher(torch.device(device), 1)
        self._trainer = Channel(
            f"ipc://{sockets}/worker-{int(separate)}", lambda request: self._serve(request)
        )
        self._serve = self._publisher.serve
        self._settings = {
            "device": device,
            "threads": 2,
            "python": sys.executable,
            "spill_folder": sockets,
            "model_folder": model_folder,
            "dtype": "bfloat16",
            "manifest": build_manifest(build_skeleton(model_folder, torch.bfloat16)),
            "quantization_config": None,
            "moe_layout": "canonical",
            "max_batch": 16,
            "asleep": False,
            "bucket_bytes": 1 << 20,
            "timeout_s": 120,
            "digest": True,
            "probe": PROBE,
            "probe_tolerance": 0.06,
            "faults": [],
            "engine": True,
            "trainer": None if separate else 0,
            "source": 1 if separate else None,
            "feeds": [],
            "trainer_command": [],
            "trainer_directory": "",
        } | settings

    def __enter__(self):
        try:
            routes = {}
            for _ in self.workers:
                assert self._router.poll(60_000)
                route, *hello = self._router.recv_multipart()
                routes[decode(hello).body.index] = route
            if 1 in routes:
                self._route = routes[1]
                relay = {"engine": False, "trainer": 0, "source": None, "feeds": [0]}
                self.do(_TYPES["Start"](**self._settings | relay))
            self._route = routes[0]
            self.do(_TYPES["Start"](**self._settings))
            assert self._trainer.call(wire.Hello("trainer", 0)) == wire.Ok()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.terminate()
            worker.resume()
            worker.wait()
        self._trainer.close()
        self._router.close()
        self._sockets.cleanup()

    @property
    def engine(self):
        return self.worker.children()[0]

    def send(self, body, request_id=None):
        request_id = request_id or next(self._ids)
        self.send_frames(encode(Envelope("test", body, id=request_id)))
        return request_id

    def send_frames(self, frames):
        self._router.send_multipart([self._route, *frames])

    def reply_to(self, request_id):
        poller = zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        poller.register(self._trainer._socket, zmq.POLLIN)
        while request_id not in self._replies:
            assert poller.poll(180_000), "the worker fell silent"
            self._trainer.poll(wait=False)
            if self._router.poll(0):
                envelope = decode(self._router.recv_multipart()[1:])
                if envelope.reply_to is None:
                    self.notices.append(envelope.body)
                else:
                    self._replies[envelope.reply_to] = envelope.body
        return self._replies.pop(request_id)

    def ask(self, body):
        return self.reply_to(self.send(body))

    def do(self, body):
        reply = self.ask(body)
        assert not isinstance(reply, wire.Error), reply.message
        return reply

    @contextmanager
    def trainer_silent_at(self, bucket):
        """Its answer comes late, once the block ends."""
        late = []
        with self._trainer_at(
            bucket, lambda request: late.append((request.id, self._publisher.serve(request)))
        ):
            yield
        self._trainer.reply(*late.pop())

    def trainer_failing_at(self, bucket):
        def fail(_):
            raise OSError("no more")

        return self._trainer_at(bucket, fail)

    @contextmanager
    def _trainer_at(self, bucket, handler):
        usual = self._serve
        self._serve = lambda request: (handler if getattr(request.body, "bucket", None) == bucket else usual)(
            request
        )
        try:
            yield
        finally:
            self._serve = usual

    def train(self):
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter += 0.01 * torch.randn_like(parameter)

    def offer(self, tensors=None):
        """Pauses the engine, with the next version ready to be copied."""
        self.version += 1
        probe = candidate_logprobs(self.model, PROBE)
        self._publisher.hold(self.version, self.model.state_dict() if tensors is None else tensors, probe)
        self.do(wire.PauseGeneration(self.version))

    def update(self, tensors=None, sleep=False):
        """The whole lifecycle. Returns the first error's text, or None."""
        if sleep:
            self.do(wire.Sleep(self.version + 1, TAGS))
            self.do(wire.WakeUp(self.version + 1, ["weights"]))
        self.offer(tensors)
        steps = (
            UpdateWeights(self.version),
            wire.WakeUp(self.version, TAGS),
            wire.ContinueGeneration(self.version),
        )
        errors = (reply.message for reply in map(self.ask, steps) if isinstance(reply, wire.Error))
        return next(errors, None)

    def generate(self, count=2, tokens=4, prompt=(1, 2, 3)):
        return wire.Generate(samples(count, prompt), wire.Sampling(tokens, 1.0, 1.0, []))

    def logprobs(self):
        return self.do(PROBE).values

    def fresh_load(self):
        """The trainer's weights, saved and loaded by transformers alone."""
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            fresh = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(self.device)
            return candidate_logprobs(fresh, PROBE)

    def assert_gate_is_shut(self, reason):
        for request in wire.ContinueGeneration(self.version), self.generate(), PROBE:
            reply = self.ask(request)
            assert isinstance(reply, wire.Error)
            assert reply.code == "refused"
            assert reason in reply.message
