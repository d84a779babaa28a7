"""The box of a sharded tensor that one rank holds, and the way to the whole."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard


@dataclass(frozen=True, eq=False)
class LocalPart:
    """`values` is the box at `offsets` in a tensor of `whole_shape`. It may be empty."""

    values: Tensor
    offsets: tuple[int, ...]
    whole_shape: tuple[int, ...]


def local_values(tensor: Tensor) -> Tensor:
    """The very object that a DTensor computes from, which `to_local` would wrap in a view."""
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def local_part(name: str, tensor: Tensor) -> Tensor | LocalPart:
    """A plain tensor where the rank holds the whole by construction."""
    if not isinstance(tensor, DTensor):
        return tensor
    box, values = held_box(name, tensor), local_values(tensor).detach()
    shape = [len(side) for side in box]
    if list(values.shape) != shape and (values.numel() > 0 or 0 not in shape):
        raise _refusal(name, tensor, f"this rank's shard is {list(values.shape)} instead of {shape}")
    if all(type(placement) is Replicate for placement in tensor.placements):
        return values
    offsets = tuple(side.start for side in box)
    return LocalPart(values if values.numel() else values.new_empty(shape), offsets, tuple(tensor.shape))


def held_box(name: str, tensor: DTensor) -> tuple[range, ...]:
    """This rank's indices on each axis."""
    mesh, advice = tensor.device_mesh, "redistribute it to Shard or Replicate"
    if (coordinate := mesh.get_coordinate()) is None:
        raise _refusal(name, tensor, "this rank is not in its mesh")
    if any(type(placement) not in (Replicate, Shard, _StridedShard) for placement in tensor.placements):
        raise _refusal(name, tensor, f"no rank holds its values; {advice}")
    box = _box(tuple(tensor.shape), tuple(mesh.shape), tuple(coordinate), tuple(tensor.placements))
    if box is None:
        raise _refusal(name, tensor, f"this rank's shard is not one box; {advice}")
    return box


def gather(tensor: DTensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """All ranks of the mesh must call. The shard may be offloaded, where the collective cannot reach it."""
    values = local_values(tensor).detach().to(device, dtype)
    moved = DTensor.from_local(
        values, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
    )
    return moved.full_tensor()


def _refusal(name: str, tensor: DTensor, reason: str) -> ValueError:
    return ValueError(f"cannot publish {name}, with placements {list(tensor.placements)}: {reason}")


@functools.cache
def _box(
    shape: tuple[int, ...],
    mesh_shape: tuple[int, ...],
    coordinate: tuple[int, ...],
    placements: tuple[Placement, ...],
) -> tuple[range, ...] | None:
    """None where the shard has gaps, which torch's own offset helper would pass over in silence."""
    held: list[Sequence[int]] = [range(size) for size in shape]
    for placement, ranks, rank in zip(placements, mesh_shape, coordinate, strict=True):
        if isinstance(placement, _StridedShard):
            count = placement.split_factor
            stripes = [_chunk(held[placement.dim], count, stripe) for stripe in range(count)]
            held[placement.dim] = [index for stripe in stripes for index in _chunk(stripe, ranks, rank)]
        elif isinstance(placement, Shard):
            held[placement.dim] = _chunk(held[placement.dim], ranks, rank)
    box = tuple(range(indices[0], indices[-1] + 1) if indices else range(0) for indices in held)
    return box if all(len(side) == len(indices) for side, indices in zip(box, held, strict=True)) else None


def _chunk(indices: Sequence[int], count: int, which: int) -> Sequence[int]:
    size = -(-len(indices) // count)
    return indices[which * size : (which + 1) * size]
