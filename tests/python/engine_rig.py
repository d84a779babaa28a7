"""An engine in this process, over a plain tensor that stands in for the worker's arena."""

from itertools import accumulate, count
from math import prod

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from baton._channel import Request
from baton._engine.engine import Engine
from baton._messages import ContinueGeneration, Generate, LoadModel, Sample, Sampling, WakeUp
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton.kernels import to_runtime

BOTH = ["weights", "kv_cache"]
DEVICES = [
    "cpu",
    pytest.param(
        "cuda:0",
        marks=[
            pytest.mark.gpu,
            pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
        ],
    ),
]


def ints(values):
    return np.array(values, np.int32)


def sample(prompt, seed=0):
    return Sample(seed, 0, seed, ints(prompt), ints([]), np.array([], np.float32), ints([]), "unfinished")


def generate(samples, max_new_tokens=6, temperature=1.0, top_p=1.0, stop_tokens=(), more=False):
    return Generate(list(samples), Sampling(max_new_tokens, temperature, top_p, list(stop_tokens)), more)


def fresh_load(folder, dtype="float32", device="cpu"):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(device)


@torch.no_grad()
def full_forward(model, result, temperature=1.0):
    """Each response token's whole distribution, from one unbatched pass with no cache."""
    tokens = torch.tensor([[*result.prompt, *result.response[:-1]]], dtype=torch.long, device=model.device)
    logits = model(input_ids=tokens, use_cache=False).logits[0, len(result.prompt) - 1 :]
    return (logits.float() / temperature).log_softmax(-1).cpu().numpy()


def expected_logprobs(model, result, temperature=1.0):
    return full_forward(model, result, temperature)[np.arange(len(result.response)), result.response]


def plan_arena(folder, dtype="float32", layout="canonical", max_batch=64, device="cpu", memory_socket=""):
    """The LoadModel request, and the arena's size."""
    manifest = build_manifest(build_skeleton(folder, getattr(torch, dtype)))
    sizes = [prod(spec.shape) * getattr(torch, spec.dtype).itemsize for spec in manifest.parameters]
    *offsets, size = accumulate((-(-size // 256) * 256 for size in sizes), initial=0)
    return LoadModel(folder, dtype, device, layout, max_batch, manifest, offsets, memory_socket), size


def write_weights(arena, load, model, finalize=True):
    state = model.state_dict()
    for spec, offset in zip(load.manifest.parameters, load.offsets, strict=True):
        tensor = state[spec.name].cpu()
        if finalize and spec.role != "plain" and load.moe_layout != "canonical":
            tensor = to_runtime(tensor, load.moe_layout, spec.role)
        arena[offset : offset + tensor.nbytes] = tensor.reshape(-1).view(torch.uint8)


class Rig:
    """Starts as the engine does: loaded, paused and asleep."""

    def __init__(self, folder, dtype="float32", layout="canonical", max_batch=64, device="cpu"):
        load, size = plan_arena(folder, dtype, layout, max_batch, device)
        self.reference = fresh_load(folder, dtype, device)
        self._open(load, torch.zeros(size, dtype=torch.uint8, device=device))

    @classmethod
    def over(cls, load, arena):
        """Awake, over an arena that is filled already."""
        rig = cls.__new__(cls)
        rig._open(load, arena.to(load.device))
        rig.call(WakeUp(0, BOTH))
        return rig

    def _open(self, load, arena):
        self.load, self.arena = load, arena
        self.memory_calls = []
        self.replies = {}
        self._ids = count(1)
        self.engine = Engine(self._reply, lambda *_: self, lambda _: self.memory_calls.append("trim"))
        self.call(self.load)

    def map(self):
        self.memory_calls.append("map")
        return self.arena

    def unmap(self):
        self.memory_calls.append("unmap")
        self.arena.fill_(0xFF)

    def start(self, version=0):
        self.call(WakeUp(version, BOTH))
        self.write(self.reference)
        self.call(ContinueGeneration(version))
        return self

    def write(self, model, finalize=True):
        write_weights(self.arena, self.load, model, finalize)

    def send(self, body):
        request_id = next(self._ids)
        if (reply := self.engine.handle(Request(request_id, body))) is not None:
            self._reply(request_id, reply)
        return request_id

    def call(self, body):
        return self.replies[self.send(body)]

    def steps(self, number):
        for _ in range(number):
            self.engine.step()

    def wait(self, request_id):
        while request_id not in self.replies:
            assert self.engine.has_work
            self.engine.step()
        return self.replies[request_id]

    def run(self, samples, **sampling):
        return self.wait(self.send(generate(samples, **sampling))).samples

    def _reply(self, request_id, body):
        assert request_id not in self.replies
        self.replies[request_id] = body
