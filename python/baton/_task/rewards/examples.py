"""A row on its way to a reward's process: JSON, with a tag on each type that only Parquet has."""

import datetime as dt
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

from baton._task.columns import Example

_TAG = "\0type"
# A datetime is also a date, so it comes first.
_TYPES: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (bytes, bytes.hex, bytes.fromhex),
    (Decimal, str, Decimal),
    (UUID, str, UUID),
    (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    (dt.timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda of: dt.timedelta(*of)),
]


def pack(example: Example) -> str:
    return json.dumps([example.prompt, example.label, example.columns], default=_tagged)


def unpack(text: str) -> Example:
    return Example(*json.loads(text, object_hook=_untagged))


def _tagged(value: object) -> dict[str, Any]:
    for index, (kind, write, _) in enumerate(_TYPES):
        if isinstance(value, kind):
            return {_TAG: index, "value": write(value)}
    raise TypeError(f"a column holds a {type(value).__name__}, which cannot be given to a reward")


def _untagged(mapping: dict[str, Any]) -> Any:
    return _TYPES[mapping[_TAG]][2](mapping["value"]) if _TAG in mapping else mapping
