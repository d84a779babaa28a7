"""Digests of a job's models, by which a resume tells that they have changed.

They depend on no path and no time, so a copy has those of the original.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from baton._model.files import INDEX, WEIGHTS, weight_files

# Not every JSON file, since a model's folder may also hold notes, data or results.
_DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
)
_READ_WHOLE_BYTES = 256 << 20
_BLOCK_BYTES = 4096
_BYTES_PER_BLOCK = 16 << 20
# The time goes into waiting for scattered reads, not into the cores.
_READERS = 16


class _Stored(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    file: Path
    start: int
    size: int


def model_digest(folder: Path, *, weights: bool) -> str:
    digest = hashlib.sha256()
    for path in sorted(
        {path for pattern in _DESCRIPTIONS for path in folder.glob(pattern) if path.is_file()}
    ):
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    if weights and any((folder / name).is_file() for name in (WEIGHTS, INDEX)):
        tensors = sorted(tensor for name in weight_files(folder) for tensor in _listed_in(folder / name))
        whole = sum(tensor.size for tensor in tensors) <= _READ_WHOLE_BYTES
        shares = [tensors[reader::_READERS] for reader in range(_READERS)]
        with ThreadPoolExecutor(_READERS) as readers:
            digest.update(b"".join(readers.map(lambda share: _tensors_digest(share, whole), shares)))
    return digest.hexdigest()


def _listed_in(path: Path) -> Iterable[_Stored]:
    """The safetensors library does not tell where a tensor lies."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        yield _Stored(name, entry["dtype"], entry["shape"], path, data + begin, end - begin)


def _tensors_digest(tensors: Iterable[_Stored], whole: bool) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(json.dumps([tensor.name, tensor.dtype, tensor.shape]).encode())
        length = tensor.size if whole else min(tensor.size, _BLOCK_BYTES)
        blocks = 1 if whole else 1 + tensor.size // _BYTES_PER_BLOCK
        with tensor.file.open("rb", buffering=0) as file:
            for block in range(blocks):
                # The middle of each stretch, since the ends of a tensor are often padding.
                offset = (tensor.size - length) * (2 * block + 1) // (2 * blocks)
                digest.update(os.pread(file.fileno(), length, tensor.start + offset))
    return digest.digest()
