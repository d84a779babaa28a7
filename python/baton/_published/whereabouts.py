"""Where tensors lie in memory, found fast enough to ask of tens of thousands at each step."""

import os
import weakref
from collections.abc import Iterable, Mapping
from operator import attrgetter

from torch import Tensor, UntypedStorage, nn

from baton._messages import SharedPlace

_FileOf = dict[UntypedStorage, tuple[str, int]]


def whereabouts(tensors: Mapping[str, object]) -> object | None:
    """Equal for two calls only if each name still means the same bytes, read in the same way.

    None unless all are plain, contiguous tensors. It keeps no memory alive.
    """
    values: list[Tensor] = list(tensors.values())  # type: ignore[arg-type]
    if not {*map(type, values)} <= {Tensor, nn.Parameter}:
        return None
    try:
        if not all(map(Tensor.is_contiguous, values)):
            return None
        storages = list(map(Tensor.untyped_storage, values))
    except RuntimeError:
        return None
    return (
        list(tensors),
        list(map(weakref.ref, storages)),
        list(map(Tensor.data_ptr, values)),
        list(map(attrgetter("shape"), values)),
        list(map(attrgetter("dtype"), values)),
        list(_shared_files(storages).values()),
    )


def shared_places(tensors: list[Tensor]) -> list[SharedPlace] | None:
    """None unless all are in host memory that `share_memory_` has made."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    if not (files := _shared_files(storages)):
        return None
    return [
        SharedPlace(*files[storage], tensor.data_ptr() - storage.data_ptr())
        for tensor, storage in zip(tensors, storages, strict=True)
    ]


def _shared_files(storages: Iterable[UntypedStorage]) -> _FileOf:
    files: _FileOf = {}
    for storage in storages:
        if storage not in files:
            if (descriptor := _descriptor_of(storage)) < 0:
                return {}
            files[storage] = f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino
    return files


def _descriptor_of(storage: UntypedStorage) -> int:
    if storage.device.type != "cpu" or not storage.is_shared():
        return -1
    try:
        return int(storage._get_shared_fd())  # type: ignore[attr-defined]
    except RuntimeError:
        # The sharing strategy `file_system` keeps none.
        return -1
