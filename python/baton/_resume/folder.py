"""A checkpoint's files: an index for each rank, and files of tensors that are named after their content."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from torch import Tensor

from baton._durable import sync
from baton._messages import StoredFile
from baton._resume import contents

_FORMAT = 1
_FILE_BYTES = 256 << 20


class CheckpointError(ValueError):
    """The checkpoint is damaged, or does not fit what is attached. No restart would help."""


@dataclass(frozen=True)
class Owner:
    """Whose state an index describes."""

    version: int
    rank: int
    ranks: int

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.ranks} at version {self.version}"

    @property
    def index_name(self) -> str:
        return f"rank-{self.rank}.index"


Shelves = Mapping[tuple[str, ...], Mapping[str, Tensor]]
"""Tensors by the name of their content. A shelf has files of its own, named after its first word."""


def write_folder(folder: Path, owner: Owner, state: Any, shelves: Shelves) -> list[StoredFile]:
    """Of ranks that hold a file's content, the first to create the file writes it, so none waits.

    The checkpoint is whole once every rank has returned. One that fails gives its space back.
    """
    written: list[Path] = []
    files: dict[str, dict[str, int]] = {}
    try:
        for (word, *_), shelf in shelves.items():
            for tensors in _cut(shelf):
                name = f"{word}-{_checksum(' '.join(tensors).encode())[:24]}.bin"
                files[name] = {content: tensor.nbytes for content, tensor in tensors.items()}
                with suppress(FileExistsError), _creating(folder / name, written) as file:
                    for tensor in tensors.values():
                        contents.write(file, tensor)
        body = json.dumps({"owner": vars(owner), "files": files, "state": state}).encode()
        with _creating(folder / owner.index_name, written) as file:
            file.write(json.dumps({"format": _FORMAT, "sha256": _checksum(body)}).encode() + b"\n" + body)
        sync(folder)
    except OSError:
        for path in written:
            path.unlink(missing_ok=True)
        raise
    return [StoredFile(path.name, path.stat().st_size) for path in written]


class StoredFolder:
    """One rank's view of a checkpoint. Raises CheckpointError, at once for a file that is absent or short."""

    def __init__(self, folder: Path, owner: Owner) -> None:
        self.index = folder / owner.index_name
        body = _read_index(self.index)
        if (found := Owner(**body["owner"])) != owner:
            raise CheckpointError(f"{self.index} belongs to {found}, not to {owner}")
        self.state: Any = body["state"]
        self._places: dict[str, tuple[Path, int]] = {}
        for name, sizes in body["files"].items():
            path, offset = folder / name, 0
            for content, size in sizes.items():
                self._places[content] = path, offset
                offset += size
            with _reading(path) as file:
                if (size := file.seek(0, os.SEEK_END)) != offset:
                    raise CheckpointError(f"{path} is damaged: it has {size} bytes instead of {offset}")
        self._contents = contents.Contents()
        self._checked: set[str] = set()

    def fill(self, tensor: Tensor, content: str, label: str) -> None:
        if content in self._checked and self._contents.name_of(tensor) == content:
            return
        path, offset = self._places[content]
        with _reading(path) as file:
            file.seek(offset)
            if self._contents.read(file, tensor) != content:
                raise CheckpointError(f"{path} is damaged: the digest of {label} is not the one saved")
        self._checked.add(content)


def _cut(shelf: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}
    size = 0
    for content, tensor in shelf.items():
        if tensors and size + tensor.nbytes > _FILE_BYTES:
            yield tensors
            tensors, size = {}, 0
        tensors[content] = tensor
        size += tensor.nbytes
    yield tensors


def _read_index(path: Path) -> Any:
    with _reading(path) as file:
        first_line, body = file.readline(), file.read()
    try:
        header = json.loads(first_line)
        version, checksum = header["format"], header.get("sha256")
    except (ValueError, LookupError, TypeError) as error:
        raise CheckpointError(f"{path} is damaged, or is not the index of a checkpoint") from error
    if version != _FORMAT:
        raise CheckpointError(f"{path} has format {version}, and this Baton reads format {_FORMAT}")
    if checksum != _checksum(body):
        raise CheckpointError(f"{path} is damaged: its digest is not the one saved")
    return json.loads(body)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def _creating(path: Path, written: list[Path]) -> Iterator[BinaryIO]:
    try:
        with path.open("xb") as file:
            written.append(path)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = str(path)
        raise


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from error
