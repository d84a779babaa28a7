"""How the task process reports a fault in the user's input."""

import difflib
from collections.abc import Sequence

from baton._channel import RequestError

_MOST_NAMES_LISTED = 20


def bad_input(key: str, message: str) -> RequestError:
    """`key` is the dotted job key whose line the user is shown."""
    return RequestError("bad_input", message, key)


def suggest(wanted: str, present: Sequence[str]) -> str:
    if close := difflib.get_close_matches(wanted, present, n=1):
        return f"did you mean {close[0]!r}?"
    names = ", ".join(repr(name) for name in present[:_MOST_NAMES_LISTED])
    return f"it has {names or 'none'}{', ...' if len(present) > _MOST_NAMES_LISTED else ''}"
