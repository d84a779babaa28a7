"""What the readers of each kind of quantization_config have in common."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from baton._messages import Scheme

_Fields = TypeVar("_Fields", bound=msgspec.Struct)


class SchemeError(ValueError):
    """A quantization_config is malformed, unsupported, or does not fit the model."""


class Module(NamedTuple):
    """A module as a checkpoint shows it, where each projection of each expert is one."""

    names: tuple[str, ...]
    """The manifest's name first, then those that it has inside a multimodal model."""
    classes: frozenset[str]
    """Its class and that class's bases."""
    is_head: bool = False
    holders: tuple[str, ...] = ()
    """The names of the module that holds it in memory, which for an expert is that of all experts."""


Selector = Callable[[Module], Scheme | None]


def spellings(name: str) -> tuple[str, ...]:
    """A language model's name for something, and the two that multimodal checkpoints give it."""
    return name, f"language_model.{name}", name.replace("model.", "model.language_model.", 1)


def parse(fields: type[_Fields], given: object, place: str, *, allow_unknown: bool = False) -> _Fields:
    known = fields.__struct_fields__
    if isinstance(given, Mapping) and not allow_unknown:
        for key in given:
            if key not in known:
                close = difflib.get_close_matches(key, known, n=1)
                advice = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(known)}"
                raise SchemeError(f"{place} has the unknown field {key!r}; {advice}")
    try:
        return msgspec.convert(given, fields)
    except msgspec.ValidationError as error:
        raise SchemeError(f"{place}: {str(error).replace('`$.', '`')}") from error


def require(place: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        choices = " or ".join(_as_json(choice) for choice in supported)
        raise SchemeError(f"{place} is {_as_json(value):.80}, and Baton supports only {choices}")


def compile_pattern(entry: str) -> re.Pattern[str]:
    try:
        return re.compile(entry.removeprefix("re:"))
    except (re.error, OverflowError, RecursionError) as error:
        raise SchemeError(f"{entry!r} is not a regular expression: {error}") from error


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
