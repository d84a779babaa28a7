"""Takes a trainer's state off its device, and brings it back."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from baton._fsdp import private_views, reshard
from baton._memory import return_free_memory
from baton._messages import Tag
from baton._published.parts import local_values

_ALIGNMENT = 64


class Offloader:
    """Parked tensors stay readable: in pinned memory for a GPU, in a nameless file for a CPU slot."""

    def __init__(self, device: torch.device, spill_folder: str) -> None:
        self.modules: list[nn.Module] = []
        self.optimizer: torch.optim.Optimizer | None = None
        self._device = device
        self._spill_folder = spill_folder
        self._parked: dict[Tag, list[Tensor]] = {}
        self._left_behind: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def first_stale(self, tensors: Mapping[str, Tensor]) -> str | None:
        """The name of a view of memory that an attached tensor has since moved out of."""
        for name, tensor in tensors.items() if self._left_behind else ():
            if local_values(tensor).untyped_storage() in self._left_behind:
                return name
        return None

    def is_asleep(self, tag: Tag) -> bool:
        return tag in self._parked

    def parked_storages(self) -> set[torch.UntypedStorage]:
        return {tensor.untyped_storage() for tensors in self._parked.values() for tensor in tensors}

    def held(self, tag: Tag) -> Iterator[Tensor]:
        return map(local_values, self._tensors(tag))

    def sleep(self, tag: Tag) -> None:
        if self.is_asleep(tag):
            return
        reshard(self.modules)
        self._parked[tag] = [each for each in _with_bases(self.held(tag)) if each.device == self._device]
        groups = _by_storage(self._parked[tag])
        if self._device.type == "cuda":
            for group in groups:
                source = _bytes_of(group)
                pinned = torch.empty_like(source, device="cpu", pin_memory=True)
                self._rebind(group, pinned.copy_(source, non_blocking=True))
                del source
        elif groups:
            self._spill(groups)
        return_free_memory(self._device)

    def wake(self, tag: Tag) -> None:
        for group in _by_storage(self._parked.pop(tag, [])):
            self._rebind(group, _bytes_of(group).to(self._device, non_blocking=True, copy=True))

    def _tensors(self, tag: Tag) -> Iterator[Tensor]:
        parameters = [parameter for module in self.modules for parameter in module.parameters()]
        if self.optimizer is not None:
            parameters += [p for group in self.optimizer.param_groups for p in group["params"]]
        if tag == "weights":
            yield from parameters
            yield from (buffer for module in self.modules for buffer in module.buffers())
            yield from private_views(self.modules)
        else:
            yield from (parameter.grad for parameter in parameters if parameter.grad is not None)
            yield from _tensors_in(self.optimizer.state if self.optimizer is not None else {})

    def _spill(self, groups: Sequence[list[Tensor]]) -> None:
        places = []
        with tempfile.TemporaryFile(dir=self._spill_folder) as file:
            for group in groups:
                start = file.seek(-file.tell() % _ALIGNMENT, 1)
                places.append((start, file.write(_bytes_of(group).numpy().data)))
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0)
        for group, (start, size) in zip(groups, places, strict=True):
            self._rebind(group, torch.frombuffer(mapping, dtype=torch.uint8, count=size, offset=start))

    def _rebind(self, group: list[Tensor], memory: Tensor) -> None:
        self._left_behind.add(group[0].untyped_storage())
        storage = memory.untyped_storage()
        for tensor in group:
            view = torch.empty(0, dtype=tensor.dtype, device=memory.device)
            tensor.data = view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _tensors_in(state: object) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors_in(item)


def _with_bases(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """A view keeps its base alive, and with it the old memory, even after the view has moved."""
    for tensor in tensors:
        yield tensor
        base = tensor._base
        if base is not None and base.untyped_storage() is tensor.untyped_storage():
            yield base


def _by_storage(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """Tensors that share memory move together, so that they still share it afterwards."""
    groups: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        # An empty shard may still be a view of padding.
        if tensor.untyped_storage().nbytes() > 0:
            groups.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)
    return list(groups.values())


def _bytes_of(group: list[Tensor]) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=group[0].device).set_(group[0].untyped_storage())
