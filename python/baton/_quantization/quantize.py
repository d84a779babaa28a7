"""From a matrix to the arrays that a scheme stores for it, and back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from baton import kernels
from baton._messages import Fp8Scheme, IntScheme, Scheme

WORD_BITS = 32

_FP8_VALUES = torch.arange(256, dtype=torch.uint8, device="cpu").view(torch.float8_e4m3fn).float()


def quantize(weight: Tensor, scheme: Scheme) -> dict[str, Tensor]:
    """The arrays of one matrix, keyed as in a checkpoint."""
    if isinstance(scheme, IntScheme):
        return kernels.quantize_int(weight, scheme.bits, scheme.group_size, scheme.symmetric)
    return kernels.quantize_fp8(weight, scheme.block, scheme.ue8m0)


def dequantize(
    arrays: Mapping[str, Tensor], scheme: Scheme, rows: int, columns: int, dtype: torch.dtype
) -> Tensor:
    """A contiguous [..., rows, columns], from arrays that share any leading axes.

    The arrays may be of a cut that starts where a word, a group and a block start.
    """
    if isinstance(scheme, IntScheme):
        return _from_int(arrays, scheme, rows, columns).to(dtype).contiguous()
    return _from_fp8(arrays, scheme, rows, columns).to(dtype).contiguous()


def _from_int(arrays: Mapping[str, Tensor], scheme: IntScheme, rows: int, columns: int) -> Tensor:
    """Rounds once, to the scale's dtype, as compressed-tensors does. Codes are exact in every such dtype."""
    scale = arrays["weight_scale"]
    values = _unpack(arrays["weight_packed"], scheme.bits, columns).to(scale.dtype)
    groups = values.unflatten(-1, (scale.shape[-1], scheme.group_size or columns))
    if scheme.symmetric:
        groups.sub_(1 << (scheme.bits - 1))
    else:
        groups.sub_(_unpack(arrays["weight_zero_point"].mT, scheme.bits, rows).mT.unsqueeze(-1))
    groups.mul_(scale.unsqueeze(-1))
    return values


def _unpack(words: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` unsigned fields along the last axis, lowest bits first."""
    fields = words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
    if bits == 4:
        # Giving each nibble a byte is several times faster than a shift that broadcasts over a short axis.
        pairs = fields.to(torch.int16)
        fields = pairs.bitwise_or_(pairs << 4).bitwise_and_(0x0F0F).view(torch.uint8)
    return fields[..., :count]


def _decode_fp8(codes: Tensor) -> Tensor:
    if not codes.is_cpu:
        return codes.float()
    # On the CPU, PyTorch's own cast takes five times as long as this lookup.
    return _FP8_VALUES.index_select(0, codes.view(torch.uint8).int().flatten()).view(codes.shape)


def _from_fp8(arrays: Mapping[str, Tensor], scheme: Fp8Scheme, rows: int, columns: int) -> Tensor:
    values = _decode_fp8(arrays["weight"])
    if scheme.block is None:
        return values.mul_(arrays["weight_scale"].float().reshape(*values.shape[:-2], 1, 1))
    block_rows, block_columns = scheme.block
    scale = arrays["weight_scale_inv"].float().repeat_interleave(min(block_rows, rows), -2)[..., :rows, :]
    if columns % block_columns:
        return values.mul_(scale.repeat_interleave(min(block_columns, columns), -1)[..., :columns])
    values.unflatten(-1, (scale.shape[-1], block_columns)).mul_(scale.unsqueeze(-1))
    return values
