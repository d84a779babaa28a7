"""The trainer's side of the copy phase."""

import hashlib
import operator
import secrets
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from baton import _native
from baton._channel import Request, RequestError, unexpected
from baton._messages import (
    DigestPieces,
    Fill,
    Filled,
    Fingerprint,
    Floats,
    Message,
    Offer,
    OfferedTensor,
    OfferWeights,
    Part,
)
from baton._published.parts import LocalPart, local_part
from baton._published.whereabouts import shared_places, whereabouts


class Publisher:
    """Serves requests for the tensors that `hold` was last given. They may come in any order."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self.probe: Floats | None = None
        self._device = device
        self._kernels = _native.Kernels(str(device), threads)
        self._staging: Tensor | None = None
        self._version: int | None = None
        self._tensors: Sequence[object] = []
        self._buffers = np.empty((0, 2), np.uint64)
        self._description: list[OfferedTensor] = []
        self._layouts: list[object] = []
        self._whereabouts: object | None = None
        # A worker may outlive its trainer, and must not take the next one's list for the one that it knows.
        self._revision = secrets.randbits(48)

    def hold(self, version: int, tensors: Mapping[str, Tensor | LocalPart], probe: Floats | None) -> bool:
        """Returns whether the tensors lie just as the last ones did."""
        found = whereabouts(tensors)
        unmoved = found is not None and found == self._whereabouts
        if not unmoved:
            self._whereabouts = None
            held = self._survey(tensors)
            if all(map(operator.is_, held, tensors.values())):
                self._whereabouts = found
        self._tensors = list(tensors.values()) if unmoved else held
        self._version = version
        self.probe = probe
        if self._device.type == "cuda":
            # The kernels run on a stream of their own, which would not wait for the optimizer's.
            torch.cuda.synchronize(self._device)
        return unmoved

    def _survey(self, tensors: Mapping[str, Tensor | LocalPart]) -> list[Tensor]:
        held, description = [], []
        first_at: dict[object, int] = {}
        for index, (name, tensor) in enumerate(tensors.items()):
            values, offered = _describe(name, tensor, self._device)
            # Empty tensors share an address without being tied.
            if values.numel() > 0:
                box = offered.part and (*offered.part.offsets, *offered.part.shape, *offered.shape)
                first = first_at.setdefault((values.data_ptr(), values.nbytes, values.dtype, box), index)
                offered.same_as = first if first != index else None
            held.append(values)
            description.append(offered)
        for offered, place in zip(description, shared_places(held) or [], strict=False):
            offered.place = place
        if description != self._description:
            self._description = description
            self._revision += 1
        self._layouts = [_layout_of(tensor) for tensor in tensors.values()]
        self._buffers = np.array([(each.data_ptr(), each.nbytes) for each in held], np.uint64).reshape(-1, 2)
        return held

    def fingerprints(self) -> list[Fingerprint]:
        """One of the whole tensors, and one for each way of cutting, as each has replicas on other ranks."""
        groups: dict[object, list[int]] = {None: []}
        for index in sorted(range(len(self._description)), key=lambda index: self._description[index].name):
            groups.setdefault(self._description[index].part and self._layouts[index], []).append(index)
        return [self._fingerprint(indices) for indices in groups.values() if indices]

    def holds(self, version: int) -> bool:
        return self._version == version

    def release(self) -> None:
        self._version = None
        self._tensors = []

    def serve(self, request: Request) -> Message:
        body, copies = request.body, True
        if isinstance(body, DigestPieces):
            body, copies = body.fill, False
        if not isinstance(body, OfferWeights | Fill):
            raise unexpected(request)
        if body.version != self._version:
            raise RequestError("refused", f"the trainer is not publishing version {body.version}")
        return self._offer(body) if isinstance(body, OfferWeights) else self._fill(body, copies)

    def _offer(self, request: OfferWeights) -> Offer:
        if self._staging is None:
            self._staging = _native.WorkerMemory(request.memory_socket, "staging", str(self._device)).map()
        known = request.known_revision == self._revision
        return Offer(self._revision, None if known else self._description, self.probe)

    def _fill(self, request: Fill, copies: bool) -> Filled:
        if self._staging is None:
            raise RequestError("refused", "fill came before offer_weights")
        staging = (self._staging.data_ptr(), self._staging.nbytes) if copies else None
        try:
            return Filled(
                self._kernels.fill(request.pieces.reshape(-1, 6), self._buffers, staging, request.digest)
            )
        except IndexError as error:
            raise RequestError("refused", f"bucket {request.bucket}: {error}") from error

    def _fingerprint(self, indices: list[int]) -> Fingerprint:
        offered = [self._description[index] for index in indices]
        listing = msgspec.json.encode([(each.name, each.dtype, each.shape, each.part) for each in offered])
        zeros, keys = np.zeros(len(indices), np.uint64), np.arange(len(indices), dtype=np.uint64)
        addresses, sizes = self._buffers[indices].T
        table = np.stack([addresses, zeros, sizes, keys, zeros], axis=1)
        return Fingerprint(
            tensors=int.from_bytes(hashlib.blake2b(listing, digest_size=8).digest()),
            values=int(self._kernels.copy(table, True).sum()),
        )


def _layout_of(tensor: Tensor | LocalPart) -> object:
    return (tensor.device_mesh, tensor.placements) if isinstance(tensor, DTensor) else ()


def _describe(name: str, tensor: Tensor | LocalPart, device: torch.device) -> tuple[Tensor, OfferedTensor]:
    local = tensor if isinstance(tensor, LocalPart) else local_part(name, tensor)
    values = _plain(name, local.values if isinstance(local, LocalPart) else local, device)
    dtype, shape = str(values.dtype).removeprefix("torch."), list(values.shape)
    if not isinstance(local, LocalPart):
        return values, OfferedTensor(name, dtype, shape)
    return values, OfferedTensor(name, dtype, list(local.whole_shape), part=Part(list(local.offsets), shape))


def _plain(name: str, tensor: Tensor, device: torch.device) -> Tensor:
    """The kernels read raw memory, so the values must lie in it as they are."""
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
        raise TypeError(f"cannot publish {name}: it must be a dense torch.Tensor or DTensor that has values")
    if tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0:
        raise ValueError(
            f"cannot publish {name}: its memory was freed, as FSDP frees a gathered parameter's. "
            "Publish the model's state_dict()"
        )
    return (
        tensor
        if tensor.device == device and tensor.is_contiguous()
        else tensor.detach().to(device).contiguous()
    )
