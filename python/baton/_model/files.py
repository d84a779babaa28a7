"""The safetensors files of a model's folder."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


class ModelError(ValueError):
    """The model's files are absent or unusable."""


class Header(NamedTuple):
    file: Path
    dtype: str
    shape: list[int]


class TensorFiles:
    """Raises ModelError unless every file is whole and holds what the index says."""

    def __init__(self, folder: Path) -> None:
        index = read_index(folder)
        self._files = {folder / name: _open(folder / name) for name in weight_files(folder)}
        self.headers: dict[str, Header] = {}
        for file, tensors in self._files.items():
            for name in tensors.offset_keys():
                if name in self.headers:
                    raise ModelError(f"{name} is in both {self.headers[name].file} and {file}; keep one")
                part = tensors.get_slice(name)
                self.headers[name] = Header(file, part.get_dtype(), part.get_shape())
        for name, file_name in (index or {}).items():
            if name not in self.headers or self.headers[name].file != folder / file_name:
                raise ModelError(f"{folder / INDEX} lists {name} in {file_name}, which does not hold it")

    def read(self, name: str, rows: slice | None = None) -> Tensor:
        """May be a view of the mapped file."""
        tensors = self._files[self.headers[name].file]
        tensor: Tensor = tensors.get_tensor(name) if rows is None else tensors.get_slice(name)[rows]
        return tensor


def weight_files(folder: Path) -> list[str]:
    index = read_index(folder)
    return [WEIGHTS] if index is None else sorted(set(index.values()))


def stored_names(folder: Path) -> list[str]:
    """An index tells them without its files. None where the folder has no weights."""
    if (folder / WEIGHTS).is_file():
        return list(_open(folder / WEIGHTS).offset_keys())
    return list(read_index(folder) or {})


def read_index(folder: Path) -> dict[str, str] | None:
    """The file of each tensor. As in transformers, a single file of weights outranks an index."""
    if (folder / WEIGHTS).is_file() or not (folder / INDEX).is_file():
        return None
    try:
        index: dict[str, str] = json.loads((folder / INDEX).read_bytes())["weight_map"]
        if not index or not all(isinstance(file, str) for file in index.values()):
            raise ValueError("it must give a file name for each tensor")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / INDEX} has no valid weight_map: {error}") from error
    return index


def _open(file: Path) -> Any:
    try:
        return safe_open(file, framework="pt")
    except (OSError, SafetensorError) as error:
        size = f" ({file.stat().st_size} bytes)" if file.is_file() else ""
        raise ModelError(
            f"{file}{size} is not a whole safetensors file; copy or download it again: {error}"
        ) from error
