"""The collectives of a forward pass, on torch.distributed."""

import os
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from baton._engine.support import TENSOR_SIZES
from baton._messages import Shard


@dataclass(frozen=True)
class Group:
    size: int
    handle: dist.ProcessGroup

    def sum(self, partial: Tensor) -> Tensor:
        """In place."""
        dist.all_reduce(partial, group=self.handle)
        return partial

    def join(self, piece: Tensor) -> Tensor:
        """The members' pieces, side by side along the last axis."""
        pieces = [piece.new_empty(piece.shape) for _ in range(self.size)]
        dist.all_gather(pieces, piece.contiguous(), group=self.handle)
        return torch.cat(pieces, dim=-1)


def open_groups(shard: Shard, store: Store, device: torch.device, timeout_s: float) -> dict[str, Group]:
    """This rank's group for each size above 1, under the size's name. All ranks call it together."""
    parallel, timeout = shard.parallel, timedelta(seconds=timeout_s)
    on_gpu = device.type == "cuda"
    # NCCL would take each algorithm's buffers at its first use, when the trainer may have filled the device.
    os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        rank=shard.rank,
        world_size=parallel.ranks,
        timeout=timeout,
        device_id=device if on_gpu else None,
    )
    sizes = {name: getattr(parallel, name) for name in ("ep", *TENSOR_SIZES)}
    by_size = {}
    for size in sorted(set(sizes.values()) - {1}):
        by_size[size] = group = Group(size, dist.new_subgroups(size, timeout=timeout)[0])
        # A group's communicator is made at its first use.
        group.join(group.sum(torch.zeros(1, device=device))).cpu()
    return {name: by_size[size] for name, size in sizes.items() if size > 1}
