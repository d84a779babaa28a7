"""Real workers with their real engine. The test plays the coordinator and the trainer ranks."""

import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
import torch
import zmq
from engine_shards import parallel
from hosts import Hosts
from jobs import PROGRAMS
from transformers import AutoModelForCausalLM

from baton import _messages as wire
from baton._channel import Channel
from baton._model.logprobs import candidate_logprobs
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._native import WorkerMemory
from baton._published.parts import LocalPart
from baton._published.probe import ServedModel
from baton._publisher import Publisher
from baton._quantization.schemes import apply_schemes
from baton._wire import Envelope, decode, encode

SHARDED = {"sizes": parallel(ranks=2, tp=2), "sharded_trainer": True}
SHARDINGS = [pytest.param({}, id="whole"), pytest.param(SHARDED, id="sharded", marks=pytest.mark.full)]
# The trainer's host feeds another, whose worker has no engine, and that feeds the engine's.
STREAMED = {"separate": True, "hosts": ["engine", "relay", "trainer"]}
# Every way that weights reach an engine, as a rig's settings.
TRANSPORTS = [
    pytest.param({"device": "cpu"}, id="shared_memory"),
    pytest.param({"device": "cpu", "separate": True}, id="shared_memory_between_workers"),
    pytest.param({"device": "cpu"} | SHARDED, id="shared_memory_sharded"),
    pytest.param({"device": "cpu"} | STREAMED, id="stream"),
    pytest.param(
        {"device": "cpu", "hosts": ["a", "b"]} | SHARDED, id="stream_sharded", marks=pytest.mark.full
    ),
    pytest.param({"device": "cuda:0"}, id="cuda_ipc", marks=pytest.mark.gpu),
    pytest.param({"device": "cuda:0", "separate": True}, id="nccl", marks=pytest.mark.gpu),
    pytest.param({"device": "cuda:0"} | SHARDED, id="nccl_sharded", marks=pytest.mark.gpu),
    pytest.param({"device": "cuda:0"} | STREAMED, id="stream_cuda", marks=pytest.mark.gpu),
]
TAGS = ["weights", "kv_cache"]
PROBE = wire.Logprobs(np.arange(24, dtype=np.int32) * 7 % 16, np.arange(16, dtype=np.int32))

# What only the coordinator and a worker say to each other.
_FIELDS = {
    "Start": """device threads python spill_folder model_folder dtype manifest quantization_config moe_layout
        max_batch asleep bucket_bytes timeout_s digest probe probe_tolerance faults engine trainer source
        feeds trainer_command trainer_directory engine_rank other_sources server streaming shadow""",
    "PhaseEnded": "version phase status seconds",
    "FaultFired": "fault",
    "ProcessExited": "role clean how killed",
    "StopEngine": "",
    "StartEngine": "rendezvous faults",
    "Strike": "role blow",
    "WorkerStatus": "gate_open version phase asleep",
}
_TYPES = {
    name: msgspec.defstruct(name, names.split(), bases=(wire.Message,)) for name, names in _FIELDS.items()
}
UpdateWeights, Updated = wire.UpdateWeights, wire.Updated
StopEngine, Status, ProcessExited = _TYPES["StopEngine"], wire.Status, _TYPES["ProcessExited"]


def shared_mappings(process):
    """The size of each of Baton's shared buffers that the process maps, by address."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines if "memfd:baton" in line]
    return {start: end - start for start, end in ranges}


def fault(at, version, action, seconds=0, worker=0, role=None):
    return {
        "at": at,
        "worker": worker,
        "version": version,
        "action": action,
        "seconds": seconds,
        "role": role,
    }


def samples(count, prompt=(1, 2, 3)):
    tokens, floats = np.empty(0, np.int32), np.empty(0, np.float32)
    prompt = np.array(prompt, np.int32)
    return [
        wire.Sample(index, 0, index, prompt, tokens, floats, tokens, "unfinished") for index in range(count)
    ]


def part_of(tensor, rank, ranks):
    """Cuts a little off centre, through columns where there are any, so that no engine's cut agrees."""
    size = tensor.shape[-1]
    start, end = (0 if edge == 0 else min(size, size * edge // ranks + 3) for edge in (rank, rank + 1))
    return LocalPart(tensor[..., start:end], (0,) * (tensor.dim() - 1) + (start,), tuple(tensor.shape))


class WorkerRig:
    def __init__(
        self,
        model_folder,
        device="cpu",
        separate=False,
        sizes=None,
        sharded_trainer=False,
        hosts=None,
        replicas=1,
        **settings,
    ):
        """Each engine rank has a trainer rank. With `separate`, the trainer is behind the last worker.

        `hosts` has each worker's, and weights are then streamed. Workers that are left over only relay.
        """
        self.folder, self.device = model_folder, device
        self.model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32).to(device)
        self.ranks = sizes.ranks if sizes else 1
        self.version = -1
        self.notices = []
        self._sizes, self._sharded_trainer = sizes, sharded_trainer
        self._engine_workers = range(self.ranks * replicas)
        workers = len(hosts) if hosts else len(self._engine_workers) + separate
        self._trainer_workers = [workers - 1] if separate else list(range(self.ranks))
        self._random = torch.Generator(device).manual_seed(0)
        self._replies = {}
        self._routes = {}
        self._ids = itertools.count(1)
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")
        sockets = self._sockets.name
        self._router = zmq.Context.instance().socket(zmq.ROUTER)
        self._router.linger = 0
        self.hosts = hosts and Hosts(hosts, sockets, self._router)
        if hosts and separate:
            self.hosts.chain.reverse()
        self._router.bind(f"ipc://{sockets}/coordinator")
        self.workers = [self._launch(index) for index in range(workers)]
        self._publishers = [Publisher(torch.device(device), 1) for _ in self._trainer_workers]
        self._serve = lambda rank, request: self._publishers[rank].serve(request)
        self._trainers = [
            Channel(
                f"ipc://{self._folder_of(worker)}/worker-{worker}",
                lambda request, rank=rank: self._serve(rank, request),
            )
            for rank, worker in enumerate(self._trainer_workers)
        ]
        skeleton = build_skeleton(model_folder, getattr(torch, settings.get("dtype", "bfloat16")))
        self.manifest = apply_schemes(build_manifest(skeleton), skeleton, settings.get("quantization_config"))
        self._served = ServedModel(model_folder, self.manifest, torch.device(device))
        self._settings = {
            "device": device,
            "threads": max(1, 2 // self.ranks),
            "python": sys.executable,
            "spill_folder": sockets,
            "model_folder": model_folder,
            "dtype": "bfloat16",
            "manifest": self.manifest,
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
            "trainer_command": [],
            "trainer_directory": "",
            "server": None,
            "shadow": False,
            "streaming": hosts and {"workers": workers},
        } | settings

    def _folder_of(self, worker):
        return self.hosts.folder_of(worker) if self.hosts else self._sockets.name

    def _launch(self, index):
        arguments = [f"--index={index}", f"--coordinator=ipc://{self._sockets.name}/coordinator"]
        arguments += (
            f"--folder={self._folder_of(index)}",
            *(self.hosts.arguments_of(index) if self.hosts else ()),
        )
        environment = os.environ | {"NCCL_HOSTID": f"test-{index}"}
        return psutil.Popen(
            [PROGRAMS / "baton-worker", *arguments], env=environment, stdin=subprocess.DEVNULL
        )

    def _fresh_rendezvous(self):
        return f"{self._sockets.name}/engine-{next(self._ids)}"

    def _start_of(self, worker, rendezvous):
        trainers, engines = self._trainer_workers, self._engine_workers
        rank = {"rank": worker, "parallel": self._sizes, "rendezvous": rendezvous, "startup_timeout_s": 120}
        roles = {
            "engine": worker in engines,
            "trainer": trainers.index(worker) if worker in trainers else None,
            "source": None if worker in trainers else trainers[0],
            "feeds": [other for other in engines if other != worker],
            "engine_rank": rank if self._sizes else None,
            "other_sources": [other for other in trainers if other != worker] if worker in trainers else None,
        }
        return _TYPES["Start"](**roles | self._settings)

    def begin_start(self, workers):
        """Returns the id of the request, which is sent once they have all said hello."""
        while not self._routes.keys() >= set(workers):
            self._serve_once()
        request, rendezvous = next(self._ids), self._fresh_rendezvous()
        for worker in workers:
            self.send(self._start_of(worker, rendezvous), request, [worker])
        return request

    def _start(self, workers):
        replies = self.replies_to(self.begin_start(workers), workers)
        assert replies == [wire.Ok()] * len(workers), replies

    def greet_as_trainers(self):
        for rank, trainer in enumerate(self._trainers):
            assert trainer.call(wire.Hello("trainer", rank)) == wire.Ok()

    def __enter__(self):
        try:
            self._start(range(len(self.workers)))
            self.greet_as_trainers()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for worker in self.workers:
            worker.terminate()
            worker.resume()
            worker.wait()
        for trainer in self._trainers:
            trainer.close()
        if self.hosts:
            self.hosts.close()
        self._router.close()
        self._sockets.cleanup()

    @property
    def drives_a_server(self):
        return self._settings["server"] is not None

    @property
    def worker(self):
        return self.workers[0]

    @property
    def engine(self):
        return self.engine_of(0)

    def engine_of(self, rank):
        (found,) = [child for child in self.workers[rank].children() if "baton._engine" in child.cmdline()]
        return found

    def start_engine(self, faults=()):
        return _TYPES["StartEngine"](self._fresh_rendezvous(), list(faults))

    def restart_engine(self, faults=()):
        self.do(StopEngine())
        self.do(self.start_engine(faults))

    def relaunch_worker(self, index=0):
        """Kills a worker that has no trainer, and starts another in its place."""
        self.workers[index].kill()
        self.workers[index].wait()
        del self._routes[index]
        self.workers[index] = self._launch(index)
        self._start([index])

    def strike(self, role, blow, rank=0):
        """Returns once the worker has dealt the blow."""
        self.send_frames(encode(Envelope("test", _TYPES["Strike"](role, blow))), rank)
        self.replies_to(self.send(Status(), ranks=[rank]), [rank])

    def send(self, body, request_id=None, ranks=None):
        """To every worker with an engine, unless told which."""
        request_id = request_id or next(self._ids)
        if begins_round := self.hosts and type(body) is UpdateWeights:
            self.hosts.round += 1
        for rank in ranks or self._engine_workers:
            own = self.hosts.update_for(rank, body.version) if begins_round else body
            self.send_frames(encode(Envelope("test", own, id=request_id)), rank)
        return request_id

    def send_frames(self, frames, rank=0):
        self._router.send_multipart([self._routes[rank], *frames])

    def replies_to(self, request_id, ranks=None):
        awaited = [(self._routes[rank], request_id) for rank in ranks or self._engine_workers]
        self.serve_until(lambda: self._replies.keys() >= set(awaited))
        return [self._replies.pop(key) for key in awaited]

    def serve_until(self, condition):
        while not condition():
            self._serve_once()

    def _serve_once(self):
        sockets = [self._router, *(trainer._socket for trainer in self._trainers)]
        assert zmq.select(sockets, [], [], 400)[0], "a worker fell silent"
        for trainer in self._trainers:
            trainer.poll()
        if self._router.poll(0):
            route, *frames = self._router.recv_multipart()
            envelope = decode(frames)
            body = self.hosts.hear(envelope.body, frames) if self.hosts else envelope.body
            if isinstance(body, wire.Hello):
                self._routes[body.index] = route
            elif envelope.reply_to is None:
                self.notices.append(body)
            else:
                self._replies[route, envelope.reply_to] = body

    def exits(self):
        return [notice for notice in self.notices if isinstance(notice, ProcessExited)]

    def reply_to(self, request_id):
        """The first error, or else rank 0's reply."""
        replies = self.replies_to(request_id)
        return next((reply for reply in replies if isinstance(reply, wire.Error)), replies[0])

    def has_answered(self, request_id):
        return (self._routes[0], request_id) in self._replies

    def ask(self, body):
        return self.reply_to(self.send(body))

    def do(self, body):
        reply = self.ask(body)
        assert not isinstance(reply, wire.Error), reply.message
        return reply

    @contextmanager
    def trainer_silent_at(self, bucket):
        """Its answers, which are listed as they are held back, come late, once the block ends."""
        late = []
        with self.trainers_at(
            bucket,
            lambda rank, request: late.append((rank, request.id, self._publishers[rank].serve(request))),
        ):
            yield late
        for rank, *answer in late:
            self._trainers[rank].reply(*answer)

    def trainer_failing_at(self, bucket):
        def fail(*_):
            raise OSError("no more")

        return self.trainers_at(bucket, fail)

    @contextmanager
    def trainers_at(self, bucket, handler):
        usual = self._serve
        self._serve = lambda rank, request: (
            handler if getattr(request.body, "bucket", None) == bucket else usual
        )(rank, request)
        try:
            yield
        finally:
            self._serve = usual

    def train(self):
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter += 0.01 * torch.randn(parameter.shape, generator=self._random, device=self.device)

    def offer(self, tensors=None):
        """Pauses the engine, with the next version ready to be copied."""
        self.hold(tensors)
        self.do(wire.PauseGeneration(self.version))

    def hold(self, tensors=None):
        self.version += 1
        probe = self.served_logprobs() if self._settings["probe"] else None
        tensors = self.model.state_dict() if tensors is None else tensors
        for rank, publisher in enumerate(self._publishers):
            parts = {name: part_of(tensor, rank, self.ranks) for name, tensor in tensors.items()}
            publisher.hold(self.version, parts if self._sharded_trainer else tensors, probe)

    def update(self, tensors=None, sleep=False):
        """The whole lifecycle. Returns the first error's text, or None."""
        if sleep:
            self.do(wire.Sleep(self.version + 1, TAGS))
            self.do(wire.WakeUp(self.version + 1, ["weights"]))
        self.hold(tensors)
        return self.retry()

    def retry(self):
        """As `update`, for the version that the trainer holds already."""
        steps = (
            wire.PauseGeneration(self.version),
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

    @contextmanager
    def memory(self, name, rank=0):
        device = "cpu" if name.startswith("mirror") else self.device
        memory = WorkerMemory(f"{self._folder_of(rank)}/memory-{rank}", name, device)
        try:
            yield memory.map()
        finally:
            memory.unmap()

    def arena(self, rank=0):
        with self.memory("arena", rank) as arena:
            return arena.cpu().numpy().tobytes()

    def served_logprobs(self):
        return self._served.logprobs(self.model.state_dict(), PROBE)

    def assert_serves(self, expected):
        """Ranks and servers add in another order, which now and then rounds a value the other way."""
        if self.ranks == 1 and not self.drives_a_server:
            np.testing.assert_array_equal(self.logprobs(), expected)
        else:
            # A server with other kernels is up to 0.007 away, and the version before 0.13 or more.
            assert np.median(np.abs(self.logprobs() - expected)) < (0.02 if self.drives_a_server else 0.005)

    def assert_gate_is_shut(self, reason, rank=0):
        for request in wire.ContinueGeneration(self.version), self.generate(), PROBE:
            (reply,) = self.replies_to(self.send(request, ranks=[rank]), [rank])
            assert isinstance(reply, wire.Error)
            assert reply.code == "refused"
            assert reason in reply.message
