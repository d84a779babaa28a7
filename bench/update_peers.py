"""What an update is measured against. Neither peer checks what it moves."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from torch import Tensor

_BUCKET_BYTES = 512 << 20
_LARGEST_FLOOR_BUFFER = 4 << 30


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


def _receive(pipe: Connection, sizes: list[int], device: torch.device, persistent: Tensor | None) -> None:
    tensors = [torch.zeros(size, dtype=torch.bfloat16, device=device) for size in sizes]
    while True:
        request = pipe.recv()
        if request == "last values":
            pipe.send([tensor[-1].item() for tensor in tensors])
            continue
        first, last, bucket = request
        bucket = persistent if persistent is not None else bucket
        parts = bucket.split(sizes[first:last])
        for tensor, part in zip(tensors[first:last], parts, strict=True):
            tensor.copy_(part)
        _settle(tensors[0])
        del request, bucket, parts, part
        pipe.send("done")


class _Peer:
    """Sends tensors to a second process, which copies them into weights that it has allocated already."""

    def __init__(self, tensors: list[Tensor], persistent: Tensor | None) -> None:
        self._tensors = [tensor.view(-1) for tensor in tensors]
        context = torch.multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, [tensor.numel() for tensor in tensors], tensors[0].device, persistent
        context.Process(target=_receive, args=arguments, daemon=True).start()

    def check(self) -> None:
        if self._ask("last values") != [tensor[-1].item() for tensor in self._tensors]:
            raise RuntimeError("the peer did not deliver the weights")

    def _ask(self, request: object) -> object:
        self._pipe.send(request)
        return self._pipe.recv()


class PersistentSharedBuffer(_Peer):
    name = "PyTorch, persistent shared buffer"

    def __init__(self, tensors: list[Tensor]) -> None:
        sizes = [tensor.numel() for tensor in tensors]
        buffer = torch.zeros(sum(sizes), dtype=torch.bfloat16).share_memory_()
        self._parts = buffer.split(sizes)
        super().__init__(tensors, buffer)

    def update(self) -> None:
        for part, tensor in zip(self._parts, self._tensors, strict=True):
            part.copy_(tensor)
        self._ask((0, len(self._tensors), None))


class BucketsOverIpc(_Peer):
    name = "PyTorch, 512 MiB buckets with an IPC handle each"

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__(tensors, None)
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
