"""Pieces of state to an index and its tensors, and back into the tensors that are there."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from baton._offload import Offloader
from baton._published.parts import local_values
from baton._resume.attached import Piece
from baton._resume.contents import Contents
from baton._resume.folder import CheckpointError, Shelves, StoredFolder
from baton._resume.tensors import allocate, form_of, in_words, memory_of, mesh_name, strides_of
from baton._resume.tree import decode, encode

_SMALL_BYTES = 4096
# The key under which a module keeps whatever it likes.
_FREE_FORM = "_extra_state"


def tensors_in(piece: Piece) -> list[Tensor]:
    """Raises UnsavableError where a save would."""
    found: list[Tensor] = []

    def record(tensor: Tensor) -> None:
        form_of(tensor)
        found.append(tensor)

    encode(piece.get(), piece.name, record)
    return found


class Snapshot:
    """Reads each tensor where it lies, on the device or parked."""

    def __init__(self, pieces: Iterable[Piece], device: torch.device, offloader: Offloader) -> None:
        self._device = device
        self._parked = offloader.parked_storages()
        self._contents = Contents()
        # Holding each tensor keeps a temporary one's address from being used again.
        self._seen: dict[object, tuple[int, str, Tensor]] = {}
        self._shelved: set[str] = set()
        self._shelves: dict[tuple[str, ...], dict[str, Tensor]] = defaultdict(dict)
        self.trees = {piece.name: self._encode(piece) for piece in pieces}
        self.shelves: Shelves = self._shelves

    def _encode(self, piece: Piece) -> Any:
        word = re.split(r"\W", piece.name)[0]
        return encode(piece.get(), piece.name, lambda tensor: self._record(tensor, word))

    def _record(self, tensor: Tensor, word: str) -> dict[str, Any]:
        values, memory = local_values(tensor), memory_of(tensor)
        if memory not in self._seen:
            self._seen[memory] = len(self._seen), self._contents.name_of(values), values
        number, content, _ = self._seen[memory]
        if content not in self._shelved:
            self._shelved.add(content)
            # Shards and counters differ between ranks, and would keep them from sharing a file.
            whole = values.shape == tensor.shape
            kind = "small" if values.nbytes <= _SMALL_BYTES else "whole" if whole else "shard"
            self._shelves[word, kind][content] = values
        return {
            "number": number,
            "content": content,
            "form": form_of(tensor),
            "strides": strides_of(tensor),
            "on_device": values.device == self._device or values.untyped_storage() in self._parked,
        }


class Restoration:
    """Fills in place each tensor that exists, so that the only new memory is state not yet created."""

    def __init__(self, folder: StoredFolder, device: torch.device) -> None:
        self._folder, self._device = folder, device
        self._meshes: dict[str, DeviceMesh] = {}
        self._restored: dict[int, Tensor] = {}
        self._filled: dict[object, tuple[str, str, Tensor]] = {}

    def restore(self, piece: Piece, tree: Any) -> None:
        try:
            piece.put(decode(tree, piece.get(), piece.name, lambda *found: self._tensor(piece, *found)))
        except (CheckpointError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise CheckpointError(f"{self._folder.index} does not fit {piece.name}: {error}") from error

    def _tensor(self, piece: Piece, record: dict[str, Any], present: Any, label: str) -> Tensor:
        content, tensor = record["content"], present
        if isinstance(present, DTensor):
            self._meshes[mesh_name(present.device_mesh)] = present.device_mesh
        if obstacle := self._obstacle(record, present):
            if piece.rigid and _FREE_FORM not in label:
                raise ValueError(f"{label} {obstacle}")
            if record["number"] in self._restored:
                return self._restored[record["number"]]
            tensor = self._allocate(record, label)
        if (memory := memory_of(tensor)) not in self._filled:
            self._folder.fill(local_values(tensor), content, label)
            self._filled[memory] = content, label, tensor
        self._restored.setdefault(record["number"], tensor)
        assert isinstance(tensor, Tensor)
        return tensor

    def _obstacle(self, record: dict[str, Any], present: Any) -> str | None:
        """Why the present tensor cannot take the saved values."""
        if not isinstance(present, Tensor) or local_values(present).layout != torch.strided:
            return "was saved, and is not there now"
        if (form := form_of(present)) != record["form"]:
            return f"was saved as {in_words(record['form'])}, and is now {in_words(form)}"
        content, other, _ = self._filled.get(memory_of(present), (record["content"], None, None))
        return None if content == record["content"] else f"is now the same memory as {other}, and was not"

    def _allocate(self, record: dict[str, Any], label: str) -> Tensor:
        form = record["form"]
        if "mesh" in form and form["mesh"] not in self._meshes:
            raise ValueError(f"{label} was saved on {form['mesh']}, where nothing attached lies")
        device = self._device if record["on_device"] else torch.device("cpu")
        return allocate(form, record["strides"], device, self._meshes)
