from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

class WorkerMemory:
    def __init__(self, socket_path: str, name: str, device: str) -> None: ...
    def map(self) -> torch.Tensor: ...
    def select(self, half: int) -> None: ...
    def unmap(self) -> None: ...

def keep_freed_memory() -> None: ...
def trim_heap() -> None: ...
def probe_passes(
    trainer: NDArray[np.float32],
    engine: NDArray[np.float32],
    candidates: int,
    dtype: str,
    tolerance: float | None,
    /,
) -> bool: ...

class Kernels:
    def __init__(self, device: str, threads: int) -> None: ...
    def copy(self, table: NDArray[np.uint64], digest: bool) -> NDArray[np.uint64]: ...
    def fill(
        self,
        pieces: NDArray[np.uint64],
        tensors: NDArray[np.uint64],
        staging: tuple[int, int] | None,
        digest: bool,
    ) -> NDArray[np.uint64]: ...
    def relayout(
        self,
        source: int,
        destination: int,
        experts: int,
        rows: int,
        columns: int,
        dtype: str,
        layout: str,
        role: str,
        to_runtime: bool,
    ) -> None: ...
    def quantize_int(
        self,
        weight: tuple[int, str, int, int],
        bits: int,
        group_size: int | None,
        symmetric: bool,
        allocate: Callable[[str, int, int, str], int],
    ) -> None: ...
    def quantize_fp8(
        self,
        weight: tuple[int, str, int, int],
        block: tuple[int, int] | None,
        ue8m0: bool,
        allocate: Callable[[str, int, int, str], int],
    ) -> None: ...
