"""What an index records of a tensor beside its bytes, and a new tensor made from that record."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from baton._published.parts import local_values

Form = dict[str, Any]
"""All that two tensors must share for one to take the other's bytes."""


def form_of(tensor: Tensor) -> Form:
    values = local_values(tensor)
    form: Form = {"dtype": str(values.dtype).removeprefix("torch."), "shape": list(values.shape)}
    if isinstance(tensor, DTensor):
        placements = [_record(placement) for placement in tensor.placements]
        form |= {"whole": list(tensor.shape), "mesh": mesh_name(tensor.device_mesh), "placements": placements}
    return form


def in_words(form: Form) -> str:
    shard = f" of {form['whole']}, placed {form['placements']} on {form['mesh']}" if "mesh" in form else ""
    return f"{form['dtype']} {form['shape']}{shard}"


def mesh_name(mesh: DeviceMesh) -> str:
    return f"mesh {list(mesh.shape)} {list(mesh.mesh_dim_names or ())} at {list(mesh.get_coordinate() or ())}"


def strides_of(tensor: Tensor) -> list[list[int]]:
    """Fused optimizers need state that lies as its parameter does."""
    values = local_values(tensor)
    dense = values if values.is_contiguous() else torch.empty_like(values, device="meta")
    return [list(dense.stride()), list(tensor.stride())]


def memory_of(tensor: Tensor) -> object:
    """Equal for tensors that are the same values in the same memory."""
    values = local_values(tensor)
    if not values.numel():
        return object()
    return values.device, values.data_ptr(), values.dtype, values.shape, values.stride()


def allocate(
    form: Form, strides: list[list[int]], device: torch.device, meshes: Mapping[str, DeviceMesh]
) -> Tensor:
    values = torch.empty_strided(
        form["shape"], strides[0], dtype=getattr(torch, form["dtype"]), device=device
    )
    if "mesh" not in form:
        return values
    # from_local would move values that are to stay on the host to the mesh's device.
    shard = DTensor.from_local(
        values.new_empty(0),
        meshes[form["mesh"]],
        [_placement(*record) for record in form["placements"]],
        shape=torch.Size(form["whole"]),
        stride=tuple(strides[1]),
    )
    shard._local_tensor = values
    return shard


def _record(placement: Placement) -> list[Any]:
    if type(placement) is _StridedShard:
        return ["strided", placement.dim, placement.split_factor]
    if type(placement) is Shard:
        return ["shard", placement.dim]
    if type(placement) is Partial:
        return ["partial", placement.reduce_op]
    if type(placement) is Replicate:
        return ["replicate"]
    raise TypeError(f"its placement is {placement!r}")


def _placement(kind: str, *arguments: Any) -> Placement:
    if kind == "strided":
        return _StridedShard(arguments[0], split_factor=arguments[1])
    placement: Placement = {"shard": Shard, "partial": Partial, "replicate": Replicate}[kind](*arguments)
    return placement
