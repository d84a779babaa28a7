"""How a peer's receiver takes a layer's fused experts from its buffer, by PyTorch and compressed-tensors."""

import torch
from torch import Tensor

import baton.kernels

_GROUP = 128


def install(method: str, role: str, experts: Tensor, memory: Tensor) -> None:
    """Writes to the start of `memory`, which is flat and as large as the experts."""
    if method == "blocked":
        _block(role, experts, memory)
        return
    # A GPU bundle does not carry this package.
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    settings = QuantizationArgs(num_bits=4, group_size=_GROUP, symmetric=True)
    # One call for all experts is several times faster than one for each.
    weight = experts.flatten(0, 1)
    groups = weight.unflatten(1, (-1, _GROUP))
    scale, zero_point = calculate_qparams(groups.amin(2), groups.amax(2), settings)
    arrays = PackedQuantizationCompressor.compress(
        {"weight": weight, "weight_scale": scale, "weight_zero_point": zero_point},
        QuantizationScheme(targets=["Linear"], weights=settings),
    )
    repacked = _repacked(arrays["weight_packed"], role, experts)
    memory.view(torch.int32)[: repacked.numel()].view(repacked.shape).copy_(repacked)
    memory[-scale.numel() :].copy_(scale.flatten())


def as_baton_has_them(method: str, role: str, experts: Tensor) -> Tensor:
    """What `install` must leave at the start of the memory."""
    if method == "blocked":
        return baton.kernels.to_runtime(experts, "blocked", role).flatten()
    packed = baton.kernels.quantize_int(experts.flatten(0, 1), 4, _GROUP, True)["weight_packed"]
    return _repacked(packed, role, experts).flatten().view(torch.bfloat16)


def _repacked(packed: Tensor, role: str, experts: Tensor) -> Tensor:
    return torch.unflatten(packed, 0, (len(experts) * (2 if role == "w13" else 1), -1)).mT


def _block(role: str, experts: Tensor, memory: Tensor) -> None:
    """One strided copy, or one each for gate and up, of the widest elements that PyTorch has."""
    count, rows, columns = experts.shape
    source = experts.view(torch.complex128)
    blocks = memory.view(torch.complex128).view(count, columns // 64, rows // 32, 4, 8, 8)
    unshuffled = blocks.permute(0, 2, 4, 3, 1, 5)
    places = [unshuffled] if role == "w2" else [unshuffled[:, :, :, 1::2], unshuffled[:, :, :, 0::2]]
    for place, part in zip(places, source.chunk(len(places), dim=1), strict=True):
        place.copy_(part.view(place.shape))
