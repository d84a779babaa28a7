import numpy as np
import torch
from numpy.typing import NDArray

class Region:
    def __init__(self, device: str, size: int) -> None: ...
    def import_and_close(self, fd: int) -> None: ...
    def release(self) -> None: ...
    def tensor(self) -> torch.Tensor: ...

def trim_heap() -> None: ...

class Kernels:
    def __init__(self, device: str, threads: int) -> None: ...
    def copy(self, table: NDArray[np.uint64], digest: bool) -> NDArray[np.uint64]: ...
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
