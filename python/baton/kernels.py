"""Baton's kernels on PyTorch tensors. docs/kernels.md describes the formats."""

import torch

from baton import _native

__all__ = ["to_canonical", "to_runtime"]

_PIECE = 64


def to_runtime(tensor: torch.Tensor, layout: str, role: str) -> torch.Tensor:
    """Returns a copy of canonical experts, w13 [E, 2I, H] or w2 [E, H, I], in the given layout."""
    experts, rows, columns = _axes(tensor, "canonical", "experts", "rows", "columns")
    shape = {
        "transposed": (experts, columns, rows),
        "blocked": (experts, columns // _PIECE, rows, _PIECE),
    }.get(layout, (experts, rows, columns))
    return _relayout(tensor, shape, (experts, rows, columns), layout, role, to_runtime=True)


def to_canonical(tensor: torch.Tensor, layout: str, role: str) -> torch.Tensor:
    """Returns a canonical copy of experts that are in the given layout."""
    if layout == "blocked":
        experts, pieces, rows, piece = _axes(tensor, layout, "experts", "columns / 64", "rows", "64")
        if piece != _PIECE:
            raise ValueError(f"the last axis of a blocked tensor is {_PIECE}, not {piece}")
        columns = pieces * _PIECE
    elif layout == "transposed":
        experts, columns, rows = _axes(tensor, layout, "experts", "columns", "rows")
    else:
        experts, rows, columns = _axes(tensor, "canonical", "experts", "rows", "columns")
    shape = (experts, rows, columns)
    return _relayout(tensor, shape, shape, layout, role, to_runtime=False)


def _relayout(
    tensor: torch.Tensor,
    shape: tuple[int, ...],
    canonical_shape: tuple[int, int, int],
    layout: str,
    role: str,
    *,
    to_runtime: bool,
) -> torch.Tensor:
    source = tensor.contiguous()
    result = source.new_empty(shape)
    _kernels(source.device).relayout(
        source.data_ptr(), result.data_ptr(), *canonical_shape, _dtype_name(source), layout, role, to_runtime
    )
    return result


def _axes(tensor: torch.Tensor, kind: str, *names: str) -> torch.Size:
    if tensor.dim() != len(names):
        raise ValueError(f"a {kind} tensor has shape [{', '.join(names)}], not {list(tensor.shape)}")
    return tensor.shape


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _kernels(device: torch.device) -> _native.Kernels:
    return _native.Kernels(str(device), torch.get_num_threads())
