"""Reads a manifest's parameters, or some of their rows, from a plain or quantized checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod
from pathlib import Path

import torch
from torch import Tensor

from baton._checkpoint.stored import Fp8, Packed, Plain, Stored
from baton._messages import IntScheme, Manifest, ParameterSpec, TensorSpec
from baton._model.config import read_quantization_config
from baton._model.files import ModelError, TensorFiles
from baton._quantization.fp8_config import fp8_scheme
from baton._quantization.int_config import int_selector
from baton._quantization.selection import Module, SchemeError, Selector, spellings

_PLAIN_DTYPES = {"BF16", "F16", "F32", "F64", "I64", "BOOL"}


class Checkpoint:
    """Dequantizes by the folder's own config.json, whatever a parameter's `scheme`. Raises ModelError."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._files = TensorFiles(self._folder)
        self._config = read_quantization_config(self._folder) or {}
        self.shapes = {name: header.shape for name, header in self._files.headers.items()}
        self._quantized = next(filter(self._holds_codes, self.shapes), None)

    @property
    def is_quantized(self) -> bool:
        return self._quantized is not None

    def check(self, manifest: Manifest) -> None:
        """Finds every fault that `read` would, except for values that are not finite."""
        with self._blamed():
            for spec in manifest.parameters:
                for tensor in self._tiles(spec):
                    self._open(tensor)

    def holds(self, manifest: Manifest) -> bool:
        """Whether each tensor is there under a name that `read` knows."""
        return all(self._find(tile.name) for spec in manifest.parameters for tile in self._tiles(spec))

    def read(
        self, spec: ParameterSpec, dtype: torch.dtype, start: int = 0, stop: int | None = None
    ) -> Tensor:
        """A new CPU tensor: the parameter's `[start:stop]`, for which only the bytes needed are touched."""
        rows = range(spec.shape[0] if spec.shape else 1)[start:stop]
        result = torch.empty([len(rows), *spec.shape[1:]] if spec.shape else [], dtype=dtype, device="cpu")
        flat = result.view(-1)
        # Where the next tile begins, counted in values from the start of the result.
        position = -rows.start * prod(spec.shape[1:])
        with self._blamed():
            for tile in self._tiles(spec):
                size, width = prod(tile.shape), prod(tile.shape[1:])
                begin, end = max(-position, 0), min(len(flat) - position, size)
                if begin < end:
                    values = self._open(tile).read(begin // width, -(-end // width)).reshape(-1)
                    flat[position + begin : position + end] = values[begin % width :][: end - begin]
                position += size
        return result

    def _tiles(self, spec: ParameterSpec) -> list[TensorSpec]:
        """The tensors that save_pretrained writes, or else the parameter whole, under any of its names."""
        if not self._find(spec.tensors[0].name):
            for name in (spec.name, *spec.aliases):
                if self._find(name):
                    return [TensorSpec(name, spec.shape)]
        return spec.tensors

    def _find(self, name: str) -> str | None:
        # A checkpoint of the base model alone lacks the first part of each name.
        for spelling in (*spellings(name), name.partition(".")[2]):
            if spelling in self.shapes or f"{spelling}_packed" in self.shapes:
                return spelling
        return None

    def _open(self, tensor: TensorSpec) -> Stored:
        name = self._find(tensor.name)
        method = self._config.get("quant_method")
        if name is None:
            if self._quantized and method not in ("compressed-tensors", "fp8"):
                raise self._unexplained(self._quantized)
            raise ModelError(f"{tensor.name} is missing")
        if f"{name}_packed" in self.shapes:
            return self._open_packed(name, tensor)
        if not self._holds_codes(name):
            return Plain(self._files, name, tensor.shape)
        if method != "fp8":
            raise self._unexplained(name)
        return Fp8(self._files, name, tensor.shape, fp8_scheme(self._config))

    def _open_packed(self, name: str, tensor: TensorSpec) -> Packed:
        """A checkpoint does not tell a module's class, but its arrays can fit only one scheme."""
        names = spellings(tensor.name.rpartition(".")[0])
        faults = []
        for kind in ("Linear", "Embedding"):
            scheme = self._select and self._select(Module(names, frozenset({kind, "Module"})))
            if isinstance(scheme, IntScheme):
                try:
                    return Packed(self._files, name, tensor.shape, scheme)
                except ModelError as fault:
                    faults.append(fault)
        raise faults[0] if faults else self._unexplained(f"{name}_packed")

    @cached_property
    def _select(self) -> Selector | None:
        is_int = self._config.get("quant_method") == "compressed-tensors"
        return int_selector(self._config, serving=False) if is_int else None

    def _holds_codes(self, name: str) -> bool:
        """Masks and tables of ids are integers too, but no weights."""
        dtype = self._files.headers[name].dtype
        return dtype not in _PLAIN_DTYPES and (dtype.startswith("F") or "weight" in name.rpartition(".")[2])

    def _unexplained(self, name: str) -> ModelError:
        found = f"{name} is quantized ({self._files.headers[name].dtype})"
        method = self._config.get("quant_method")
        if method is None:
            return ModelError(f"{found}, but no quantization_config says how")
        if method == "compressed-tensors" and self._select and name.endswith("_packed"):
            return ModelError(f"{found}, but the quantization_config does not target it")
        return ModelError(
            f"{found}, and with quant_method {method!r} Baton cannot dequantize it; train an unquantized copy"
        )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except SchemeError as error:
            raise ModelError(f"cannot dequantize by {self._folder / 'config.json'}: {error}") from error
        except ModelError as error:
            raise ModelError(f"the weights in {self._folder} do not fit its config.json: {error}") from error
