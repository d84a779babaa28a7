"""A trainer's parameter as an engine holds it: cast to the manifest's dtype, then quantized."""

from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

from baton._messages import Manifest, ParameterSpec, Scheme
from baton._quantization.quantize import dequantize, quantize


def served_dtype(spec: ParameterSpec) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, spec.dtype)
    return dtype


def model_dtype(manifest: Manifest) -> torch.dtype:
    """The job's model.dtype. A model keeps some tensors wider than that, and none narrower."""
    dtypes = {served_dtype(spec) for spec in manifest.parameters}
    return min((dtype for dtype in dtypes if dtype.is_floating_point), key=lambda dtype: dtype.itemsize)


def named_tiles(spec: ParameterSpec, weight: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Views of a contiguous parameter, under their names in a checkpoint."""
    runs = weight.view(-1).split([prod(tile.shape) for tile in spec.tensors])
    return ((tile.name, run.view(tile.shape)) for tile, run in zip(spec.tensors, runs, strict=True))


def checkpoint_arrays(spec: ParameterSpec, weight: Tensor) -> Iterator[tuple[str, Tensor]]:
    for name, tile in named_tiles(spec, weight):
        if spec.scheme is None:
            yield name, tile
        else:
            for key, array in _quantize_named(name, tile, spec.scheme).items():
                yield name.removesuffix("weight") + key, array


def round_to_scheme_(spec: ParameterSpec, scheme: Scheme, weight: Tensor) -> None:
    """Leaves the values that the engine computes with."""
    for name, tile in named_tiles(spec, weight):
        rows, columns = tile.shape
        tile.copy_(dequantize(_quantize_named(name, tile, scheme), scheme, rows, columns, tile.dtype))


def _quantize_named(name: str, matrix: Tensor, scheme: Scheme) -> dict[str, Tensor]:
    try:
        return quantize(matrix, scheme)
    except ValueError as error:
        # The kernels know a weight only by its number in their call.
        raise ValueError(f"cannot quantize {name}: {str(error).replace('weight 0', 'it', 1)}") from None
