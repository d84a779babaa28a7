"""The rows of JSONL files.

Arrow's reader would give each column one type, and so make a date of "2024-01-01" and 7.0 of 7.
"""

import bisect
import gzip
import json
import os
import tempfile
import weakref
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from baton._task.errors import bad_input
from baton._task.rows import Columns, File

MAX_LINE_BYTES = 64 << 20
FORMAT = 'the file must be Parquet, or JSONL with one object such as {"prompt": "..."} on each line'

_EXCERPT = 60
_GZIP_MAGIC = b"\x1f\x8b"


def _without_repeats(pairs: list[tuple[str, Any]]) -> Columns:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated; keep one")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
# Run folders hold digests of exactly this text.
_CANONICAL = json.JSONEncoder(sort_keys=True, check_circular=False)


class JsonLines:
    """Reads from a nameless copy on disk, so that an edit to a file cannot reach a running job."""

    pads_with_null = False

    def __init__(self, files: Sequence[File], key: str) -> None:
        self._files = files
        self._key = key
        self._first_rows: list[int] = []
        self._offsets = array("Q", [0])
        self._lines = array("I")
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        for file in files:
            self._first_rows.append(len(self))
            try:
                self._append(file)
            except (OSError, EOFError, zlib.error) as error:
                raise bad_input(
                    key, f"cannot copy {file.name} to {tempfile.gettempdir()}: {error}"
                ) from error

    def __len__(self) -> int:
        return len(self._lines)

    def read(self, row: int) -> Columns:
        start = self._offsets[row]
        return self._parse(row, os.pread(self._copy.fileno(), self._offsets[row + 1] - start, start))

    def scan(self, rows: range, keys: Sequence[str], digest: Callable[[bytes], None]) -> Iterator[Columns]:
        self._copy.seek(self._offsets[rows.start])
        for row, line in zip(rows, self._copy, strict=False):
            columns = self._parse(row, line)
            digest(_CANONICAL.encode(columns).encode())
            yield columns

    def describe(self, row: int, problem: str) -> str:
        file = self._files[bisect.bisect_right(self._first_rows, row) - 1]
        return f"{file.name}:{self._lines[row]}: {problem}"

    def _append(self, file: File) -> None:
        end = self._offsets[-1]
        with _open_text(file.path) as lines:
            for number, line in enumerate(iter(lambda: lines.readline(MAX_LINE_BYTES + 1), ""), start=1):
                try:
                    row = line.removeprefix("\ufeff").strip().encode()
                except UnicodeEncodeError as error:
                    problem = f"this is not UTF-8 text; save it in UTF-8 ({FORMAT})"
                    raise bad_input(self._key, f"{file.name}:{number}: {problem}") from error
                if len(row) > MAX_LINE_BYTES or (len(line) > MAX_LINE_BYTES and line[-1] != "\n"):
                    problem = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; {FORMAT}"
                    raise bad_input(self._key, f"{file.name}:{number}: {problem}")
                if row:
                    end += self._copy.write(row + b"\n")
                    self._offsets.append(end)
                    self._lines.append(number)
        self._copy.flush()

    def _parse(self, row: int, line: bytes) -> Columns:
        text = line[:-1].decode()
        try:
            columns, end = _DECODER.raw_decode(text)
            if end < len(text):
                raise json.JSONDecodeError("Extra data", text, end)
        except json.JSONDecodeError as error:
            place = f"column {error.colno} of {text[:_EXCERPT]!r}{'...' if len(text) > _EXCERPT else ''}"
            problem = f"not valid JSON at {place} ({error.msg}); {FORMAT}"
        except RecursionError:
            problem = "the row is nested too deeply; flatten it"
        except ValueError as error:
            problem = str(error)
        else:
            if isinstance(columns, dict):
                return columns
            problem = f"the row is not an object; {FORMAT}"
        raise bad_input(self._key, self.describe(row, problem))


def _open_text(path: Path) -> TextIO:
    """Bytes that are not UTF-8 pass as surrogates, so that their line can be named."""
    with path.open("rb") as file:
        compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    if compressed:
        return gzip.open(path, "rt", encoding="utf-8", errors="surrogateescape")
    return path.open(encoding="utf-8", errors="surrogateescape")
