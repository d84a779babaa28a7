"""What a trainer rank needs to be part of a job, under `baton run` and `baton serve` alike."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from baton._messages import Fingerprint, Welcome

_LONGEST_LAST_WORDS = 2000


class JobError(RuntimeError):
    """The job refused a call or has failed. After a failed update, it names the worker and the phase.

    From baton.Client, `code` is the wire's: `refused`, `failed`, `bad_input` or `malformed`.
    """

    def __init__(self, message: str = "", code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def join_ranks(welcome: Welcome, rank: int) -> None:
    device = torch.device(welcome.device)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        # Without it, a barrier guesses the GPU from the rank, and may take an engine's.
        device_id=device if device.type == "cuda" else None,
        init_method=f"file://{welcome.rendezvous}",
        rank=rank,
        world_size=welcome.ranks,
        timeout=timedelta(seconds=welcome.job["trainer"]["timeout"]),
    )


def last_words(error: BaseException, *, with_type: bool = True) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ") if with_type else str(error)
    return " ".join(text.encode(errors="replace").decode().split())[:_LONGEST_LAST_WORDS]


def first_to_differ(own: Sequence[Fingerprint], device: torch.device) -> tuple[int, int] | None:
    """Two ranks that have the same tensors with different values. Every rank must call."""
    most = torch.tensor(len(own), device=device)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    rows = np.zeros((int(most), 2), np.uint64)
    for index, fingerprint in enumerate(own):
        rows[index] = fingerprint.tensors, fingerprint.values
    table = torch.from_numpy(rows.view(np.int64)).to(device)
    tables = [torch.empty_like(table) for _ in range(dist.get_world_size())]
    dist.all_gather(tables, table)
    first_holders: dict[int, tuple[int, int]] = {}
    for rank, theirs in enumerate(tables):
        for tensors, values in theirs.tolist():
            first, expected = first_holders.setdefault(tensors, (rank, values))
            if values != expected:
                return first, rank
    return None
