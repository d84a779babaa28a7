"""Memory that the worker owns, and giving this process's own back."""

import socket
from typing import Literal

import torch

from baton import _native

_HANDOVER_TIMEOUT_S = 60


class WorkerMemory:
    """One of the worker's buffers, at an address that survives `unmap` and `map`."""

    def __init__(self, socket_path: str, name: Literal["arena", "staging"], device: str) -> None:
        self._socket_path = socket_path
        self._name = name
        self._device = device
        self._region: _native.Region | None = None

    def map(self) -> torch.Tensor:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_HANDOVER_TIMEOUT_S)
            connection.connect(self._socket_path)
            connection.sendall(f"{self._name}\n".encode())
            size, descriptors, _, _ = socket.recv_fds(connection, 8, 1)
        if not descriptors:
            raise RuntimeError(f"the worker has no {self._name} to share")
        if self._region is None:
            self._region = _native.Region(self._device, int.from_bytes(size, "little"))
        self._region.import_and_close(descriptors[0])
        return self._region.tensor()

    def unmap(self) -> None:
        if self._region is not None:
            self._region.release()


def return_free_memory(device: str | torch.device) -> None:
    """Allocators keep freed memory for reuse, where no other process can have it."""
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
    else:
        _native.trim_heap()
