"""One tensor of a checkpoint, plain or quantized. Making one checks it; only `read` touches its values."""

from collections.abc import Collection
from typing import Protocol

import torch
from torch import Tensor

from baton._messages import Fp8Scheme, IntScheme
from baton._model.files import ModelError, TensorFiles
from baton._quantization.quantize import WORD_BITS, dequantize

_FLOATS = ("BF16", "F16", "F32")


class Stored(Protocol):
    shape: list[int]

    def read(self, start: int, stop: int) -> Tensor:
        """The values from `start` to `stop` on axis 0, in any floating-point dtype that is exact."""


class Plain:
    def __init__(self, files: TensorFiles, name: str, shape: list[int]) -> None:
        self._files, self._name, self.shape = files, name, shape
        _expect(files, name, shape)
        _forbid(files, f"{name}_scale_inv", f"{name} is {files.headers[name].dtype} and needs no scale")

    def read(self, start: int, stop: int) -> Tensor:
        return self._files.read(self._name, slice(start, stop) if self.shape else None)


class Packed:
    def __init__(self, files: TensorFiles, name: str, shape: list[int], scheme: IntScheme) -> None:
        self._files, self._name, self.shape, self._scheme = files, name, shape, scheme
        self._per_word = WORD_BITS // scheme.bits
        _forbid(files, name, f"{name}_packed stands for it")
        _forbid(files, f"{name}_g_idx", "Baton does not support actorder: group")
        if len(shape) != 2:
            raise ModelError(f"{name} is {shape}, and only a matrix can be packed")
        rows, columns = shape
        _expect(files, f"{name}_shape", [2], ("I32", "I64"))
        if (declared := files.read(f"{name}_shape").tolist()) != shape:
            raise ModelError(f"{name}_shape holds {declared} instead of {shape}")
        groups, rest = divmod(columns, scheme.group_size or columns)
        if rest:
            raise ModelError(
                f"group_size {scheme.group_size} does not divide the {columns} columns of {name}"
            )
        _expect(files, f"{name}_packed", [rows, _units(columns, self._per_word)], ("I32",))
        _expect(files, f"{name}_scale", [rows, groups], _FLOATS)
        if scheme.symmetric:
            _forbid(files, f"{name}_zero_point", "the quantization_config says symmetric")
        else:
            _expect(files, f"{name}_zero_point", [_units(rows, self._per_word), groups], ("I32",))

    def read(self, start: int, stop: int) -> Tensor:
        first = start if self._scheme.symmetric else start - start % self._per_word
        rows = slice(first, stop)
        arrays = {
            "weight_packed": self._files.read(f"{self._name}_packed", rows),
            "weight_scale": self._files.read(f"{self._name}_scale", rows),
        }
        _require_finite(arrays["weight_scale"], f"{self._name}_scale", first)
        if not self._scheme.symmetric:
            words = slice(first // self._per_word, _units(stop, self._per_word))
            arrays["weight_zero_point"] = self._files.read(f"{self._name}_zero_point", words)
        dtype = arrays["weight_scale"].dtype
        return dequantize(arrays, self._scheme, stop - first, self.shape[1], dtype)[start - first :]


class Fp8:
    """A matrix, or the fused matrices of all experts."""

    def __init__(self, files: TensorFiles, name: str, shape: list[int], scheme: Fp8Scheme) -> None:
        self._files, self._name, self.shape, self._scheme = files, name, shape, scheme
        _expect(files, name, shape, ("F8_E4M3",))
        if len(shape) < 2:
            raise ModelError(f"{name} is {shape}, and only a matrix can be FP8")
        *batch, rows, columns = shape
        self._scale = f"{name}_scale_inv"
        if scheme.block:
            expected = [*batch, _units(rows, scheme.block[0]), _units(columns, scheme.block[1])]
        else:
            # Writers differ in the name and in the number of axes of a tensor's one scale.
            if self._scale not in files.headers:
                self._scale = f"{name}_scale"
            found = files.headers[self._scale].shape if self._scale in files.headers else batch
            expected = found if found in (batch, [*batch, 1, 1]) else [*batch, 1]
        _expect(files, self._scale, expected, (*_FLOATS, "F8_E8M0", "U8"))

    def read(self, start: int, stop: int) -> Tensor:
        if len(self.shape) > 2:
            return self._dequantized(slice(start, stop), slice(start, stop))
        if self._scheme.block is None:
            return self._dequantized(slice(start, stop), None)
        height = self._scheme.block[0]
        blocks = slice(start // height, _units(stop, height))
        return self._dequantized(slice(blocks.start * height, stop), blocks)[start % height :]

    def _dequantized(self, rows: slice, scale_rows: slice | None) -> Tensor:
        codes, scale = self._files.read(self._name, rows), self._files.read(self._scale, scale_rows)
        scale = (scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale).float()
        _require_finite(scale, self._scale, scale_rows.start if scale_rows else 0)
        arrays = {"weight": codes, "weight_scale": scale, "weight_scale_inv": scale}
        values = dequantize(arrays, self._scheme, codes.shape[-2], codes.shape[-1], torch.float32)
        _require_finite(values, self._name, rows.start)
        return values


def _units(count: int, size: int) -> int:
    return -(-count // size)


def _expect(files: TensorFiles, name: str, shape: list[int], dtypes: Collection[str] = ()) -> None:
    header = files.headers.get(name)
    if header is None:
        raise ModelError(f"{name} is missing")
    if dtypes and header.dtype not in dtypes:
        raise ModelError(f"{name} is {header.dtype} instead of {' or '.join(dtypes)}")
    if header.shape != shape:
        raise ModelError(f"{name} is {header.shape} instead of {shape}")


def _forbid(files: TensorFiles, name: str, reason: str) -> None:
    if name in files.headers:
        raise ModelError(f"{files.headers[name].file.name} holds {name}, but {reason}")


def _require_finite(values: Tensor, name: str, first_row: int) -> None:
    if not values.isfinite().all():
        rows = torch.atleast_1d(values)
        place = (~rows.isfinite()).nonzero()[0].tolist()
        raise ModelError(f"{name} has {rows[tuple(place)].item()} at {[place[0] + first_row, *place[1:]]}")
