"""Writes a checkpoint's safetensors files, holding one file's tensors at a time."""

import json
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

_FILE_BYTES = 1 << 30


class WeightsWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pending: dict[str, Tensor] = {}
        self._pending_bytes = 0
        self._total_bytes = 0
        self._written: list[list[str]] = []

    def add(self, name: str, tensor: Tensor) -> None:
        if self._pending and self._pending_bytes + tensor.nbytes > _FILE_BYTES:
            self._flush()
        # A view would keep all of its fused parameter alive.
        self._pending[name] = tensor.to("cpu", copy=True)
        self._pending_bytes += tensor.nbytes
        self._total_bytes += tensor.nbytes

    def finish(self) -> None:
        """A file's name holds the number of files, which is known only now."""
        self._flush()
        count = len(self._written)
        if count == 1:
            self._unnamed(0).rename(self.folder / SAFE_WEIGHTS_NAME)
            return
        weight_map: dict[str, str] = {}
        for index, names in enumerate(self._written):
            file = f"model-{index + 1:05}-of-{count:05}.safetensors"
            self._unnamed(index).rename(self.folder / file)
            weight_map |= dict.fromkeys(names, file)
        listing = {"metadata": {"total_size": self._total_bytes}, "weight_map": weight_map}
        (self.folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(listing, indent=2) + "\n")

    def _flush(self) -> None:
        save_file(self._pending, self._unnamed(len(self._written)), metadata={"format": "pt"})
        self._written.append(list(self._pending))
        self._pending, self._pending_bytes = {}, 0

    def _unnamed(self, index: int) -> Path:
        return self.folder / f"{index}.safetensors"
