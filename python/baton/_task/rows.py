"""What every container of rows offers, whatever its format."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Columns = dict[str, Any]


class File(NamedTuple):
    name: str
    """As the user knows it, which for a download is not its path."""
    path: Path


class Rows(Protocol):
    pads_with_null: bool
    """Whether a mapping also has the keys of those in other rows, as a table's must."""

    def __len__(self) -> int: ...

    def read(self, row: int) -> Columns:
        """New values at each call."""

    def scan(self, rows: range, keys: Sequence[str], digest: Callable[[bytes], None]) -> Iterator[Columns]:
        """At least the columns in which the dotted `keys` may lie. `digest` is fed the rows' content."""

    def describe(self, row: int, problem: str) -> str:
        """The problem, with the place where the user finds the row."""
