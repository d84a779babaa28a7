"""The trainer's side of the copy phase."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from baton import _native
from baton._channel import Request, RequestError, unexpected
from baton._messages import Fill, Filled, Floats, Message, Offer, OfferedTensor, OfferWeights

_Description = tuple[str, torch.dtype, torch.Size, int | None]


class Publisher:
    """Serves the worker's requests for the tensors that `hold` was last given."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device = device
        self._kernels = _native.Kernels(str(device), threads)
        self._staging: Tensor | None = None
        self._version: int | None = None
        self._probe: Floats | None = None
        self._tensors: list[Tensor] = []
        self._addresses = np.empty(0, np.uint64)
        self._sizes = np.empty(0, np.uint64)
        self._description: list[_Description] = []
        self._revision = 0

    def hold(self, version: int, tensors: Mapping[str, Tensor], probe: Floats | None) -> None:
        self._tensors = [_plain(name, tensor, self._device) for name, tensor in tensors.items()]
        places = [(tensor.data_ptr(), tensor.nbytes, tensor.dtype) for tensor in self._tensors]
        first_at: dict[object, int] = {}
        description: list[_Description] = []
        for index, (name, tensor, place) in enumerate(zip(tensors, self._tensors, places, strict=True)):
            first = first_at.setdefault(place, index)
            description.append((name, tensor.dtype, tensor.shape, first if first != index else None))
        if description != self._description:
            self._description = description
            self._revision += 1
        self._addresses = np.array([place[0] for place in places], np.uint64)
        self._sizes = np.array([place[1] for place in places], np.uint64)
        self._version = version
        self._probe = probe
        if self._device.type == "cuda":
            # The kernels run on a stream of their own, which would not wait for the optimizer's.
            torch.cuda.synchronize(self._device)

    def release(self) -> None:
        self._version = None
        self._tensors = []

    def serve(self, request: Request) -> Message:
        body = request.body
        if not isinstance(body, OfferWeights | Fill):
            raise unexpected(request)
        if body.version != self._version:
            raise RequestError("refused", f"the trainer is not publishing version {body.version}")
        return self._offer(body) if isinstance(body, OfferWeights) else self._fill(body)

    def _offer(self, request: OfferWeights) -> Offer:
        if self._staging is None:
            self._staging = _native.WorkerMemory(request.memory_socket, "staging", str(self._device)).map()
        if request.known_revision == self._revision:
            return Offer(self._revision, None, self._probe)
        tensors = [
            OfferedTensor(name, str(dtype).removeprefix("torch."), list(shape), same_as)
            for name, dtype, shape, same_as in self._description
        ]
        return Offer(self._revision, tensors, self._probe)

    def _fill(self, request: Fill) -> Filled:
        if self._staging is None:
            raise RequestError("refused", "fill came before offer_weights")
        tensor, offset, length, staging_offset, key, position = request.pieces.reshape(-1, 6).T
        for start, size in (offset, self._sizes[tensor]), (staging_offset, np.uint64(len(self._staging))):
            if ((start > size) | (length > size - start)).any():
                raise RequestError("refused", f"a piece of bucket {request.bucket} is out of bounds")
        destination = np.uint64(self._staging.data_ptr()) + staging_offset
        table = np.stack([self._addresses[tensor] + offset, destination, length, key, position], axis=1)
        return Filled(self._kernels.copy(table, request.digest))


def _plain(name: str, tensor: Tensor, device: torch.device) -> Tensor:
    """The kernels read raw memory, so the values must lie in it as they are."""
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
        raise TypeError(f"cannot publish {name}: it must be a whole, dense torch.Tensor that has values")
    return (
        tensor
        if tensor.device == device and tensor.is_contiguous()
        else tensor.detach().to(device).contiguous()
    )
