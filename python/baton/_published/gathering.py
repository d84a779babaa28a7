"""Whole parameters, one at a time, from published tensors that may be sharded over the ranks."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from baton._messages import Manifest, ParameterSpec
from baton._published.assemble import Sources, find_sources
from baton._published.parts import gather

_MESSAGE_BYTES = 2048


class Gathering:
    """If any tensor is sharded, every method is a collective: all ranks make the same calls in one order."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self.sharded = any(issubclass(kind, DTensor) for kind in {*map(type, tensors.values())})
        self.tensors = tensors
        self._device = device

    def sources(self, manifest: Manifest) -> Sources | None:
        """None on every rank unless all have a whole model, and would gather it by the same collectives."""
        sources = find_sources(manifest, self.tensors)
        if not self.sharded:
            return sources
        cuts = [[_cut(tile) for tile in tiles] for tiles in sources or []]
        checksum = zlib.crc32(repr(cuts).encode())
        bounds = torch.tensor([checksum, -checksum], device=self._device)
        dist.all_reduce(bounds, dist.ReduceOp.MAX)
        return sources if int(bounds.sum()) == 0 else None

    def whole(self, spec: ParameterSpec, tiles: list[Tensor], dtype: torch.dtype) -> Tensor:
        """The parameter, in contiguous memory of its own on the device."""
        weight = torch.empty(spec.shape, dtype=dtype, device=self._device)
        places = weight.view(-1).split([tile.numel() for tile in tiles])
        for place, tile in zip(places, tiles, strict=True):
            values = gather(tile, self._device, dtype) if isinstance(tile, DTensor) else tile.detach()
            place.view(tile.shape).copy_(values)
        return weight

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """For work between collectives: a rank that left alone would keep the others waiting in the next."""
        if not self.sharded:
            yield
            return
        try:
            yield
        except Exception as error:
            self._first_failure(f"{type(error).__name__}: {error}")
            raise
        if failure := self._first_failure(None):
            raise RuntimeError(failure)

    def _first_failure(self, own: str | None) -> str | None:
        ranks = dist.get_world_size()
        first = torch.tensor(ranks if own is None else dist.get_rank(), device=self._device)
        dist.all_reduce(first, dist.ReduceOp.MIN)
        if int(first) == ranks:
            return None
        text = (own or "").encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES)
        message = torch.tensor(list(text), dtype=torch.uint8, device=self._device)
        dist.broadcast(message, int(first))
        return f"trainer rank {int(first)} failed: {bytes(message.tolist()).decode(errors='ignore').rstrip()}"


def _cut(tile: Tensor) -> object:
    return (tile.device_mesh.shape, tile.placements) if isinstance(tile, DTensor) else None
