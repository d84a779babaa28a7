"""A tensor's bytes in row-major order, a chunk at a time, so that no tensor is ever copied whole."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from baton import _native

_CHUNK_BYTES = 16 << 20


class Contents:
    """A tensor's content is named by its size and digest, so equal bytes have one name on every rank."""

    def __init__(self) -> None:
        self._kernels = _native.Kernels("cpu", torch.get_num_threads())

    def name_of(self, tensor: Tensor) -> str:
        return self._name(map(_on_host, _chunks(tensor)))

    def read(self, file: BinaryIO, tensor: Tensor) -> str:
        """Fills the tensor, and returns the name of what was read."""

        def arriving() -> Iterator[Tensor]:
            for chunk in _chunks(tensor):
                values = torch.zeros(chunk.shape, dtype=chunk.dtype, device="cpu")
                data = _on_host(values)
                file.readinto(data.numpy())  # type: ignore[attr-defined]
                chunk.copy_(values)
                yield data

        return self._name(arriving())

    def _name(self, chunks: Iterator[Tensor]) -> str:
        digest = size = 0
        for data in chunks:
            table = np.array([[data.data_ptr(), 0, len(data), 0, size]], np.uint64)
            digest += int(self._kernels.copy(table, True)[0])
            size += len(data)
        return f"{size}:{digest % 2**64:016x}"


def write(file: BinaryIO, tensor: Tensor) -> None:
    for chunk in _chunks(tensor):
        file.write(_on_host(chunk).numpy().data)


def _chunks(tensor: Tensor) -> Iterator[Tensor]:
    tensor = tensor.detach()
    if tensor.nbytes <= _CHUNK_BYTES:
        if tensor.numel():
            yield tensor
    elif rows := _CHUNK_BYTES // (tensor.nbytes // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from _chunks(row)


def _on_host(chunk: Tensor) -> Tensor:
    return chunk.cpu().contiguous().as_strided([chunk.numel()], [1]).view(torch.uint8)
