"""A model over a trainer's plain named tensors."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import pairwise
from math import prod

import torch
from torch import Tensor
from transformers import PreTrainedModel

from baton._messages import Manifest, ParameterSpec
from baton._model.skeleton import bind_weights, build_described

Sources = list[list[Tensor]]
"""For each parameter of a manifest, the trainer's tensors that tile it."""


def assemble_model(folder: str, manifest: Manifest, tensors: Mapping[str, Tensor]) -> PreTrainedModel | None:
    """None if a tensor is missing or misshapen.

    A parameter whose parts lie apart, or whose dtype or device differs from the others', is a copy and does
    not follow later changes to `tensors`.
    """
    sources = find_sources(manifest, tensors)
    if sources is None:
        return None
    weights = [_join(spec, tiles) for spec, tiles in zip(manifest.parameters, sources, strict=True)]
    model = build_described(folder, compute_dtype(manifest, sources))
    state = model.state_dict()
    runnable = [
        weight.to(weights[0].device, state[spec.name].dtype)
        for spec, weight in zip(manifest.parameters, weights, strict=True)
    ]
    bind_weights(model, manifest, runnable)
    return model


def find_sources(manifest: Manifest, tensors: Mapping[str, Tensor]) -> Sources | None:
    """None if a tensor is missing or misshapen."""
    sources = [_find_tiles(spec, tensors) for spec in manifest.parameters]
    return sources if all(sources) else None


def first_lacking(manifest: Manifest, tensors: Mapping[str, Tensor]) -> str | None:
    return next((spec.name for spec in manifest.parameters if not _find_tiles(spec, tensors)), None)


def _find_tiles(spec: ParameterSpec, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    for name in (spec.name, *spec.aliases):
        if name in tensors and list(tensors[name].shape) == spec.shape:
            return [tensors[name]]
    if any(tile.name not in tensors or list(tensors[tile.name].shape) != tile.shape for tile in spec.tensors):
        return []
    return [tensors[tile.name] for tile in spec.tensors]


def _join(spec: ParameterSpec, tensors: list[Tensor]) -> Tensor:
    if list(tensors[0].shape) == spec.shape:
        return tensors[0].detach()
    tiles = [tensor.detach().reshape(-1) for tensor in tensors]
    if all(_adjacent(left, right) for left, right in pairwise(tiles)):
        return tiles[0].as_strided([prod(spec.shape)], tiles[0].stride()).view(spec.shape)
    return torch.cat([tile.to(tiles[0].device) for tile in tiles]).view(spec.shape)


def _adjacent(left: Tensor, right: Tensor) -> bool:
    return (
        left.untyped_storage().data_ptr() == right.untyped_storage().data_ptr()
        and left.dtype == right.dtype
        and left.stride() == right.stride() == (1,)
        and left.data_ptr() + left.nbytes == right.data_ptr()
    )


def compute_dtype(manifest: Manifest, sources: Sources) -> torch.dtype:
    """The widest that the trainer uses, leaving out the few tensors that the model itself keeps wider."""
    usual, _ = Counter(spec.dtype for spec in manifest.parameters).most_common(1)[0]
    pairs = zip(manifest.parameters, sources, strict=True)
    return widest_dtype(tile for spec, tiles in pairs if spec.dtype == usual for tile in tiles)


def widest_dtype(tensors: Iterable[Tensor]) -> torch.dtype:
    return reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
