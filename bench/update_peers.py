"""What an update is measured against. Neither peer checks what it moves."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from peer_experts import as_baton_has_them, install
from torch import Tensor

_BUCKET_BYTES = 512 << 20
_LARGEST_FLOOR_BUFFER = 1 << 30
_ROLES = {"gate_up_proj": "w13", "down_proj": "w2"}
_SAMPLE = 4096


class PlainCopy:
    """Two-thread memcpy, or a device-to-device copy, of as many bytes as the model has."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._passes = -(-size // _LARGEST_FLOOR_BUFFER)
        self._source = torch.randint(256, [size // self._passes], dtype=torch.uint8, device=device)
        self._destination = torch.zeros_like(self._source)
        self._threads = ThreadPoolExecutor(2)

    def copy(self) -> None:
        for _ in range(self._passes):
            if self._source.is_cuda:
                self._destination.copy_(self._source)
            else:
                list(self._threads.map(_memcpy, self._destination.chunk(2), self._source.chunk(2)))
        _settle(self._source)


def _memcpy(destination: Tensor, source: Tensor) -> None:
    ctypes.memmove(destination.data_ptr(), source.data_ptr(), source.nbytes)


def _settle(tensor: Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.synchronize()


def _role_of(name: str, method: str) -> str | None:
    """None for what is only copied."""
    return None if method == "copy" else _ROLES.get(name.rpartition(".")[2])


def _receive(
    pipe: Connection,
    shapes: dict[str, torch.Size],
    device: torch.device,
    method: str,
    persistent: Tensor | None,
) -> None:
    weights = [
        (_role_of(name, method), shape, torch.zeros(shape.numel(), dtype=torch.bfloat16, device=device))
        for name, shape in shapes.items()
    ]
    while True:
        request = pipe.recv()
        if request == "samples":
            pipe.send(
                [
                    (memory[:_SAMPLE] if role else memory[-1:]).view(torch.int16).tolist()
                    for role, _, memory in weights
                ]
            )
            continue
        first, last, bucket = request
        bucket = persistent if persistent is not None else bucket
        parts = bucket.split([len(memory) for _, _, memory in weights[first:last]])
        for (role, shape, memory), part in zip(weights[first:last], parts, strict=True):
            if role is None:
                memory.copy_(part)
            else:
                install(method, role, part.view(shape), memory)
        _settle(bucket)
        del request, bucket, parts, part
        pipe.send("done")


class Peer(ABC):
    """Sends tensors to a second process, which puts them into parameters that it has allocated already."""

    name: str

    def __init__(
        self, tensors: list[Tensor], parameters: Mapping[str, Tensor], method: str, persistent: Tensor | None
    ) -> None:
        self._tensors = [tensor.view(-1) for tensor in tensors]
        self._parameters, self._method = parameters, method
        context = torch.multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        shapes = {name: parameter.shape for name, parameter in parameters.items()}
        arguments = theirs, shapes, tensors[0].device, method, persistent
        context.Process(target=_receive, args=arguments, daemon=True).start()

    @abstractmethod
    def update(self) -> None: ...

    def check(self) -> None:
        expected = []
        for name, parameter in self._parameters.items():
            role, values = _role_of(name, self._method), parameter.detach()
            sample = (
                as_baton_has_them(self._method, role, values[:1])[:_SAMPLE] if role else values.view(-1)[-1:]
            )
            expected.append(sample.view(torch.int16).tolist())
        if self._ask("samples") != expected:
            raise RuntimeError("the peer did not deliver the weights")

    def _ask(self, request: object) -> object:
        self._pipe.send(request)
        return self._pipe.recv()


class PersistentSharedBuffer(Peer):
    def __init__(self, tensors: list[Tensor], parameters: Mapping[str, Tensor], method: str) -> None:
        afterwards = {"copy": "", "blocked": " and permutation", "int4": " and compressed-tensors"}
        self.name = "PyTorch, persistent shared buffer" + afterwards[method]
        sizes = [tensor.numel() for tensor in tensors]
        buffer = torch.zeros(sum(sizes), dtype=torch.bfloat16).share_memory_()
        self._parts = buffer.split(sizes)
        super().__init__(tensors, parameters, method, buffer)

    def update(self) -> None:
        torch._foreach_copy_(self._parts, self._tensors)
        self._ask((0, len(self._parameters), None))


class BucketsOverIpc(Peer):
    name = "PyTorch, 512 MiB buckets with an IPC handle each"

    def __init__(self, tensors: list[Tensor], parameters: Mapping[str, Tensor]) -> None:
        super().__init__(tensors, parameters, "copy", None)
        self._starts = [0]
        size = 0
        for index, tensor in enumerate(tensors):
            if size > 0 and size + tensor.nbytes > _BUCKET_BYTES:
                self._starts.append(index)
                size = 0
            size += tensor.nbytes

    def update(self) -> None:
        for first, last in zip(self._starts, [*self._starts[1:], len(self._tensors)], strict=True):
            self._ask((first, last, torch.cat(self._tensors[first:last])))
