"""A state_dict to JSON and back. Only the types listed here come back, so a checkpoint can run no code."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from baton._published.parts import local_values

_SCALARS = type(None), bool, int, float, str
_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


class UnsavableError(TypeError):
    """The state holds something that is not plain data."""


def encode(value: Any, label: str, record: Callable[[Tensor], Any]) -> Any:
    """`record` gives what stands for a dense tensor. `label` names the value in an error."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in _MAPPINGS.values():
        pairs = [
            [encode(key, label, record), encode(item, f"{label}[{key!r}]", record)]
            for key, item in value.items()
        ]
        return [kind.__name__, pairs]
    if kind in _SEQUENCES.values():
        return [kind.__name__, [encode(item, f"{label}[{at}]", record) for at, item in enumerate(value)]]
    if kind is deque:
        return ["deque", encode(list(value), label, record), value.maxlen]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is torch.dtype:
        return ["dtype", str(value).removeprefix("torch.")]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU":
        data = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
        return ["numpy", record(data), value.dtype.str, list(value.shape) if kind is np.ndarray else None]
    if isinstance(value, Tensor) and _is_plain(values := local_values(value)):
        if values.layout == torch.strided:
            try:
                return ["tensor", record(value)]
            except TypeError as error:
                raise UnsavableError(f"a checkpoint cannot hold {label}: {error}") from error
        if value.layout == torch.sparse_coo:
            pieces = record(value._indices()), record(value._values())
            return ["sparse", *pieces, list(value.shape), value.is_coalesced()]
    raise UnsavableError(
        f"a checkpoint cannot hold {label}, which is a {kind.__name__}. "
        "It takes tensors, NumPy arrays, numbers and strings, in dicts, lists and tuples"
    )


def decode(node: Any, present: Any, label: str, restore: Callable[[Any, Any, str], Tensor]) -> Any:
    """`restore` gets a tensor's record, and what is in its place in the `present` state, if anything."""
    match node:
        case ["tensor", record]:
            return restore(record, present, label)
        case [kind, pairs] if kind in _MAPPINGS:
            entries = {}
            for encoded, item in pairs:
                key = decode(encoded, None, label, restore)
                there = present.get(key) if isinstance(present, Mapping) else None
                entries[key] = decode(item, there, f"{label}[{key!r}]", restore)
            return _MAPPINGS[kind](entries)
        case [kind, items] if kind in _SEQUENCES:
            held = dict(enumerate(present)) if isinstance(present, list | tuple | deque) else {}
            return _SEQUENCES[kind](
                [decode(item, held.get(at), f"{label}[{at}]", restore) for at, item in enumerate(items)]
            )
        case ["deque", items, limit]:
            return deque(decode(items, present, label, restore), limit)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["dtype", name]:
            return getattr(torch, name)
        case ["numpy", record, dtype, shape]:
            array = np.frombuffer(restore(record, None, label).cpu().numpy(), dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        case ["sparse", indices, values, shape, coalesced]:
            pieces = restore(indices, None, label), restore(values, None, label)
            return torch.sparse_coo_tensor(*pieces, shape, is_coalesced=coalesced, check_invariants=True)
    return node


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and not tensor.is_meta and not tensor.is_quantized
