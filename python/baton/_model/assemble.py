"""A model over a trainer's plain named tensors."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from math import prod
from pathlib import Path

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import GENERATION_CONFIG_NAME

from baton._messages import Manifest, ParameterSpec
from baton._model.skeleton import bind_weights, build_skeleton


def assemble_model(folder: str, manifest: Manifest, tensors: Mapping[str, Tensor]) -> PreTrainedModel | None:
    """None if a tensor is missing or misshapen.

    A parameter whose parts lie apart, or whose dtype or device differs from the others', is a copy and does
    not follow later changes to `tensors`.
    """
    weights = []
    for spec in manifest.parameters:
        weight = _find_weight(spec, tensors)
        if weight is None:
            return None
        weights.append(weight)

    model = build_skeleton(folder, _compute_dtype(manifest, weights))
    state = model.state_dict()
    runnable = [
        weight.to(weights[0].device, state[spec.name].dtype)
        for spec, weight in zip(manifest.parameters, weights, strict=True)
    ]
    bind_weights(model, manifest, runnable)
    if (Path(folder) / GENERATION_CONFIG_NAME).exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    return model


def _find_weight(spec: ParameterSpec, tensors: Mapping[str, Tensor]) -> Tensor | None:
    for name in (spec.name, *spec.aliases):
        if name in tensors and list(tensors[name].shape) == spec.shape:
            return tensors[name].detach()
    if any(tile.name not in tensors or list(tensors[tile.name].shape) != tile.shape for tile in spec.tensors):
        return None
    tiles = [tensors[tile.name].detach().reshape(-1) for tile in spec.tensors]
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


def _compute_dtype(manifest: Manifest, weights: list[Tensor]) -> torch.dtype:
    """The widest that the trainer uses, leaving out the few tensors that the model itself keeps wider."""
    usual, _ = Counter(spec.dtype for spec in manifest.parameters).most_common(1)[0]
    pairs = zip(manifest.parameters, weights, strict=True)
    return reduce(torch.promote_types, (weight.dtype for spec, weight in pairs if spec.dtype == usual))
