"""What ranks add up. Replicas do it by hand, since DDP keeps views of storage that Baton swaps."""

from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from baton._published.parts import local_values

_CHUNK_ELEMENTS = 16 << 20


def sum_over_ranks(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def max_over_ranks(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor


def sum_gradients(parameters: Iterable[Tensor]) -> Tensor:
    """Leaves each replicated parameter with the same gradient on every rank, and returns their norm."""
    gradients = _gradients(parameters)
    if dist.is_initialized():
        for pieces in _chunks(gradients):
            total = sum_over_ranks(torch.cat(pieces))
            torch.split_with_sizes_copy(total, [len(piece) for piece in pieces], out=pieces)
    return torch.nn.utils.get_total_norm(gradients)


def sharded_gradient_norm(parameters: Iterable[Tensor]) -> Tensor:
    """FSDP2 has summed the gradients already."""
    own = torch.nn.utils.get_total_norm([local_values(gradient) for gradient in _gradients(parameters)])
    return sum_over_ranks(own.double().square()).sqrt().float()


def _gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    gradients = []
    for parameter in parameters:
        # Otherwise the optimizer would skip on this rank a parameter that another rank's tokens reached.
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    return gradients


def _chunks(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    pieces: list[Tensor] = []
    size = 0
    for tensor in tensors:
        for piece in tensor.view(-1).split(_CHUNK_ELEMENTS):
            if size + len(piece) > _CHUNK_ELEMENTS:
                yield pieces
                pieces, size = [], 0
            pieces.append(piece)
            size += len(piece)
    yield pieces
