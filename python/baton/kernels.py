"""Baton's kernels on PyTorch tensors. docs/kernels.md describes the formats."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from baton import _native

__all__ = ["quantize_fp8", "quantize_int", "to_canonical", "to_runtime"]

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


def quantize_int(
    weight: torch.Tensor, bits: int, group_size: int | None, symmetric: bool
) -> dict[str, torch.Tensor]:
    """Returns the tensors that replace `weight` in a pack-quantized checkpoint of compressed-tensors.

    `group_size=None` gives one scale per row.
    """
    _require_positive("bits", bits)
    if group_size is not None:
        _require_positive("group_size (None for one scale per row)", group_size)
    source = weight.contiguous()
    fields = _weight_fields(source)
    outputs = {"weight_shape": torch.tensor(source.shape, device=source.device)}
    with _kernels(source.device) as kernels:
        kernels.quantize_int(fields, bits, group_size, symmetric, _allocator(outputs, source.device))
    return outputs


def quantize_fp8(
    weight: torch.Tensor, block: int | Sequence[int] | None, ue8m0: bool = False
) -> dict[str, torch.Tensor]:
    """Returns the tensors that replace `weight` in an FP8 checkpoint.

    `block` is (rows, columns), one number for a square, or None for one scale for the whole weight.
    """
    source = weight.contiguous()
    fields = _weight_fields(source)
    outputs: dict[str, torch.Tensor] = {}
    with _kernels(source.device) as kernels:
        kernels.quantize_fp8(fields, _block_sides(block), ue8m0, _allocator(outputs, source.device))
    if block is None:
        outputs["weight_scale"] = outputs["weight_scale"].flatten()
    return outputs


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
    dtype = _dtype_name(source)
    with _kernels(source.device) as kernels:
        kernels.relayout(
            source.data_ptr(), result.data_ptr(), *canonical_shape, dtype, layout, role, to_runtime
        )
    return result


def _axes(tensor: torch.Tensor, kind: str, *names: str) -> torch.Size:
    if tensor.dim() != len(names):
        raise ValueError(f"a {kind} tensor has shape [{', '.join(names)}], not {list(tensor.shape)}")
    return tensor.shape


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _weight_fields(weight: torch.Tensor) -> tuple[int, str, int, int]:
    rows, columns = _axes(weight, "weight", "rows", "columns")
    return weight.data_ptr(), _dtype_name(weight), rows, columns


def _require_positive(name: str, value: object) -> None:
    if not isinstance(value, int) or not 0 < value < 2**31:
        raise ValueError(f"{name} must be a positive integer below 2^31, not {value!r}")


def _block_sides(block: int | Sequence[int] | None) -> tuple[int, int] | None:
    if block is None:
        return None
    sides = block if isinstance(block, Sequence) else (block, block)
    if len(sides) != 2:
        raise ValueError(f"block must be (rows, columns), one number or None, not {block!r}")
    for side in sides:
        _require_positive("a block's side", side)
    return sides[0], sides[1]


def _allocator(outputs: dict[str, torch.Tensor], device: torch.device) -> Callable[[str, int, int, str], int]:
    def allocate(name: str, rows: int, columns: int, dtype: str) -> int:
        outputs[name] = torch.empty(rows, columns, dtype=getattr(torch, dtype), device=device)
        return outputs[name].data_ptr()

    return allocate


@contextmanager
def _kernels(device: torch.device) -> Iterator[_native.Kernels]:
    if device.type != "cuda":
        # Threads that outlived the call would not survive a fork.
        yield _native.Kernels(device.type, torch.get_num_threads())
        return
    with torch.cuda.device(device):
        # The kernels have their own stream. PyTorch's may still be writing an input, or using memory that
        # it has already handed out again for an output.
        torch.cuda.current_stream().synchronize()
        yield _cuda_kernels(str(device))


@functools.cache
def _cuda_kernels(device: str) -> _native.Kernels:
    return _native.Kernels(device, 1)
