"""When freed memory goes back to the system."""

import torch

from baton import _native


def keep_freed_memory(device: str | torch.device) -> None:
    """As PyTorch does on a GPU. Otherwise a large tensor is new pages, and each is a fault."""
    if torch.device(device).type == "cpu":
        _native.keep_freed_memory()


def return_free_memory(device: str | torch.device) -> None:
    """Allocators keep freed memory for reuse, where no other process can have it."""
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
    else:
        _native.trim_heap()
