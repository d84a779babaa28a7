"""Finding published tensors again later, without keeping their memory alive until then."""

import weakref
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, UntypedStorage

from baton._published.parts import LocalPart, local_part


class GoneError(LookupError):
    """A published tensor has been freed."""


class Recall:
    """`moving` are the tensors that offloading gives new memory. A view of one follows it there."""

    def __init__(self, tensors: Mapping[str, Tensor], moving: Iterable[Tensor]) -> None:
        owners = {tensor.untyped_storage(): tensor for tensor in moving}
        self._traces = {name: _Trace(local_part(name, tensor), owners) for name, tensor in tensors.items()}

    def __call__(self) -> dict[str, Tensor | LocalPart]:
        return {name: trace.follow(name) for name, trace in self._traces.items()}


class _Trace:
    def __init__(self, local: Tensor | LocalPart, owners: Mapping[UntypedStorage, Tensor]) -> None:
        values = local.values if isinstance(local, LocalPart) else local
        self._box = (local.offsets, local.whole_shape) if isinstance(local, LocalPart) else None
        self._dtype, self._offset = values.dtype, values.storage_offset()
        self._shape, self._stride = values.shape, values.stride()
        storage = values.untyped_storage()
        self._bytes = storage.nbytes()
        self._storage: Callable[[], UntypedStorage | None] = (
            owners[storage].untyped_storage if storage in owners else weakref.ref(storage)
        )

    def follow(self, name: str) -> Tensor | LocalPart:
        storage = self._storage()
        if not self._shape.numel():
            values = torch.empty(self._shape, dtype=self._dtype, device="cpu")
        elif storage is None or storage.nbytes() != self._bytes:
            raise GoneError(f"{name} was published as a copy, which has been freed since")
        else:
            values = torch.empty(0, dtype=self._dtype, device=storage.device)
            values.set_(storage, self._offset, self._shape, self._stride)
        return values if self._box is None else LocalPart(values, *self._box)
