"""Giving memory back to the system."""

import torch

from baton import _native


def return_free_memory(device: str | torch.device) -> None:
    """Allocators keep freed memory for reuse, where no other process can have it."""
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
    else:
        _native.trim_heap()
