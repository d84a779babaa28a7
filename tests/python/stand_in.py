"""Runs a training loop in this process, against a stand-in for the coordinator and the worker."""

import functools
import itertools
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
import zmq
from test_probe import PROBE, manifest_of

import baton
from baton import _messages as wire
from baton import _native
from baton._channel import Channel
from baton._wire import Envelope, decode, encode

_STAGING_BYTES = 1 << 20
# Stands in for the exit of the process, and comes after all else on its connection.
_GOODBYE = b"goodbye"
_manifest_of = functools.cache(manifest_of)


class _LoopEndedError(Exception):
    pass


class StandIn:
    """Takes the turns of a job that always offloads, and saves a checkpoint of each version it makes.

    A test may replace `in_publish` and `in_next_batch`, which run while the rank waits there, asleep.
    """

    def __init__(self, folder, model, steps, resume=None, groups=(), probe=False):
        self.folder, self.groups = Path(folder), list(groups)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.publishes, self.weights, self.saved, self.notices = {}, {}, {}, []
        self.in_publish, self.in_next_batch = lambda: None, self.save
        self.answer = wire.Ok()
        self.rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.version = int(resume.name) if resume else 0
        job = {
            "run_dir": str(folder),
            "schedule": {"steps": steps},
            "trainer": {"timeout": 120},
            "engine": {"parallel": {"ranks": 1}},
            "update": {"digest": True, "probe_tolerance": None},
        }
        manifest, request = _manifest_of(model, None), PROBE if probe else None
        self._welcome = wire.Welcome(job, ranks, "cpu", self.version, model, manifest, request, "")
        self._welcome.checkpoint = resume and str(resume)
        self._ids = itertools.count(1)
        self._staging = torch.zeros(_STAGING_BYTES, dtype=torch.uint8)

    def run(self, loop):
        """Calls `loop` with an entered Trainer, and keeps what it returns as `result`."""
        close = Channel.close
        with (
            tempfile.TemporaryDirectory() as sockets,
            pytest.MonkeyPatch.context() as patch,
            zmq.Context.instance().socket(zmq.ROUTER) as self._socket,
            ThreadPoolExecutor(1) as thread,
        ):
            self._socket.linger = 0
            self._socket.bind(endpoint := f"ipc://{sockets}/job")
            for name, value in {"COORDINATOR": endpoint, "WORKER": endpoint, "RANK": self.rank}.items():
                patch.setenv(f"BATON_{name}", str(value))
            patch.setattr(_native, "WorkerMemory", lambda *_: SimpleNamespace(map=lambda: self._staging))
            patch.setattr(Channel, "close", lambda channel: (channel._socket.send(_GOODBYE), close(channel)))
            for name in "init_process_group", "destroy_process_group":
                patch.setattr(dist, name, lambda *_, **__: None)
            serving = thread.submit(self._serve)
            try:
                with baton.Trainer() as job:
                    self.result = loop(job)
            finally:
                serving.result()
        return self

    def ask(self, body, peer=None):
        self._send(peer or self._coordinator, Envelope("job", body, id=next(self._ids)))
        return self._receive()[1].body

    def order(self, body):
        assert (reply := self.ask(body)) == wire.Ok(), reply

    def checkpoint(self, version):
        return self.folder / "checkpoints" / str(version)

    def save(self):
        if self.version > self._welcome.version and self.publishes[self.version].saves_checkpoints:
            self.saved[self.version] = self.ask_to_save()

    def ask_to_save(self):
        self.checkpoint(self.version).mkdir(parents=True, exist_ok=True)
        return self.ask(wire.SaveCheckpoint(self.version, str(self.checkpoint(self.version))))

    def pull(self):
        """As a worker would: the offer and a digest of each tensor, or else the refusal."""
        offer = self.ask(wire.OfferWeights(self.version, ""), self._worker)
        if isinstance(offer, wire.Error):
            return offer
        sizes = [
            math.prod((each.part or each).shape) * getattr(torch, each.dtype).itemsize
            for each in offer.tensors
        ]
        pieces = np.array([[index, 0, size, 0, 0, 0] for index, size in enumerate(sizes)], np.uint64)
        filled = [self.ask(wire.Fill(self.version, 0, piece, True), self._worker) for piece in pieces]
        probe = None if offer.probe is None else offer.probe.tolist()
        return offer.tensors, [int(each.digests[0]) for each in filled], probe

    def _serve(self):
        try:
            self._take_turns()
        except _LoopEndedError:
            pass
        except BaseException:
            self._reply(wire.Error("failed", "the stand-in failed"))
            raise

    def _take_turns(self):
        self._coordinator = self._await(wire.Hello)[0]
        self._reply(self._welcome)
        self._worker = self._await(wire.Hello)[0]
        self._reply(wire.Ok())
        while True:
            self.publishes[self.version] = self._await(wire.Publish)[1].body
            assert self.publishes[self.version].version == self.version
            self.order(wire.Sleep(self.version, ["optimizer"]))
            self.weights[self.version] = self.pull()
            self.order(wire.Sleep(self.version, ["weights"]))
            self.in_publish()
            self._reply(self.answer)
            self._await(wire.NextBatch)
            self.in_next_batch()
            if self.version == self._welcome.job["schedule"]["steps"]:
                break
            self.version += 1
            self.order(wire.WakeUp(self.version, ["weights", "optimizer"]))
            self._reply(wire.Batch(self.version, self.groups, 1.0, "scaled_logits"))
        self._reply(wire.Finished(str(self.folder / "model")))
        self._await(wire.Leave)
        self._reply(wire.Ok())

    def _await(self, kind):
        self._request = self._receive()
        assert isinstance(self._request[1].body, kind), self._request
        return self._request

    def _reply(self, body):
        self._send(self._request[0], Envelope("job", body, reply_to=self._request[1].id))

    def _send(self, peer, envelope):
        self._socket.send_multipart([peer, *encode(envelope)])

    def _receive(self):
        while True:
            peer, *frames = self._socket.recv_multipart()
            if frames == [_GOODBYE]:
                if peer == self._coordinator:
                    raise _LoopEndedError
                continue
            envelope = decode(frames)
            if envelope.id is not None or envelope.reply_to is not None:
                return peer, envelope
            self.notices.append(envelope.body)
