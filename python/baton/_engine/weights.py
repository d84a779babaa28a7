"""A model's parameters as views of the arena, with the experts read through their runtime layout."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from transformers import PreTrainedModel

from baton._messages import Manifest, MoeLayout, ParameterSpec
from baton._model.skeleton import bind_weights

_BLOCK_BYTES = 128


def bind_arena(
    skeleton: PreTrainedModel, manifest: Manifest, offsets: Sequence[int], layout: MoeLayout, arena: Tensor
) -> None:
    """`arena` is a tensor of bytes, in which parameter i starts at `offsets[i]`."""
    views = [_view(arena, offset, spec) for spec, offset in zip(manifest.parameters, offsets, strict=True)]
    bind_weights(skeleton, manifest, views)
    if layout == "canonical":
        return
    for spec in manifest.parameters:
        if spec.role != "plain":
            reader = _Blocked(gated=spec.role == "w13") if layout == "blocked" else _Transposed()
            owner, _, attribute = spec.name.rpartition(".")
            # The reader runs at each use and its result is not kept, so it always sees the arena's bytes.
            # Handing transformers a canonical operand is what keeps the logits the same in every layout.
            register_parametrization(skeleton.get_submodule(owner), attribute, reader, unsafe=True)


def _view(arena: Tensor, offset: int, spec: ParameterSpec) -> Tensor:
    dtype: torch.dtype = getattr(torch, spec.dtype)
    return arena.narrow(0, offset, prod(spec.shape) * dtype.itemsize).view(dtype).view(spec.shape)


class _Transposed(nn.Module):
    def forward(self, stored: Tensor) -> Tensor:
        experts, rows, columns = stored.shape
        return stored.view(experts, columns, rows).mT.contiguous()


class _Blocked(nn.Module):
    def __init__(self, gated: bool) -> None:
        super().__init__()
        self._gated = gated

    def forward(self, stored: Tensor) -> Tensor:
        experts, rows, columns = stored.shape
        width = _BLOCK_BYTES // stored.itemsize
        # Columns are cut into blocks, which form the outer axis. Within each 32 rows, stored row 8a + d
        # holds row 4d + a.
        blocks = stored.view(experts, columns // width, rows // 32, 4, 8, width)
        unshuffled = blocks.permute(0, 2, 4, 3, 1, 5)
        if not self._gated:
            return unshuffled.reshape(stored.shape)
        up, gate = unshuffled[:, :, :, 0::2], unshuffled[:, :, :, 1::2]
        return torch.stack([gate, up], dim=1).view(stored.shape)
