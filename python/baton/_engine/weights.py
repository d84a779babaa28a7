"""A model's parameters as views of the arena, read through their runtime form."""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from transformers import PreTrainedModel

from baton._messages import (
    HeldParameter,
    IntScheme,
    Manifest,
    MoeLayout,
    ParameterSpec,
    Scheme,
    Shard,
    StoredArray,
)
from baton._model.skeleton import bind_weights
from baton._quantization.quantize import dequantize

_BLOCK_BYTES = 128


def bind_arena(skeleton: PreTrainedModel, shard: Shard, layout: MoeLayout, arena: Tensor) -> None:
    """`arena` is a tensor of bytes."""
    specs, payloads = [], []
    readers: dict[str, nn.Module] = {}
    for held in shard.parameters:
        arrays = {key: _view(arena, array) for key, array in held.arrays.items()}
        specs.append(ParameterSpec(held.name, held.dtype, held.shape, held.role, held.aliases, []))
        payloads.append(arrays.pop("weight_packed" if isinstance(held.scheme, IntScheme) else "weight"))
        if held.scheme is not None:
            quantized = _Quantized(held, held.scheme, arrays, _own_tensors(held, shard, payloads[-1]))
            readers.update(dict.fromkeys([held.name, *held.aliases], quantized))
        elif held.role != "plain" and layout != "canonical":
            readers[held.name] = _Blocked(gated=held.role == "w13") if layout == "blocked" else _Transposed()
    bind_weights(skeleton, Manifest(specs), payloads)
    for name, reader in readers.items():
        owner, _, attribute = name.rpartition(".")
        # The reader runs at each use and its result is not kept, so it always sees the arena's bytes.
        # Handing transformers a canonical operand is what keeps the logits the same in every form.
        register_parametrization(skeleton.get_submodule(owner), attribute, reader, unsafe=True)


def _view(arena: Tensor, array: StoredArray) -> Tensor:
    dtype: torch.dtype = getattr(torch, array.dtype)
    return arena.narrow(0, array.offset, prod(array.shape) * dtype.itemsize).view(dtype).view(array.shape)


def _own_tensors(held: HeldParameter, shard: Shard, payload: Tensor) -> Tensor | slice:
    """Where the payload's tensors are among those of all experts."""
    if held.role == "plain" or shard.parallel.ep == 1:
        return slice(None)
    each = len(payload) // max(len(shard.experts), 1)
    tensors = [expert * each + index for expert in shard.experts for index in range(each)]
    return torch.tensor(tensors, dtype=torch.long, device=payload.device)


class _Quantized(nn.Module):
    def __init__(
        self, held: HeldParameter, scheme: Scheme, arrays: dict[str, Tensor], own: Tensor | slice
    ) -> None:
        super().__init__()
        self._scheme = scheme
        self._shape = held.shape
        self._dtype: torch.dtype = getattr(torch, held.dtype)
        self._arrays = {key: array for key, array in arrays.items() if key != "weight_shape"}
        self._own = own

    def forward(self, stored: Tensor) -> Tensor:
        tensors, rows, width = stored.shape
        arrays = {key: array[self._own] for key, array in self._arrays.items()}
        if isinstance(self._scheme, IntScheme):
            arrays["weight_packed"] = stored.view(tensors, width, rows).mT
        else:
            arrays["weight"] = stored
        if not stored.numel():
            return stored.new_empty(self._shape, dtype=self._dtype)
        return dequantize(arrays, self._scheme, rows, self._shape[-1], self._dtype).view(self._shape)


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
