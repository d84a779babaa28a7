"""The rows of a JSONL prompt file."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baton._channel import RequestError
from baton._task.errors import bad_input, suggest

MAX_LINE_BYTES = 64 << 20

_EXCERPT = 60
_FORMAT = 'the file must be JSONL, with one object such as {"prompt": "..."} on each line'


@dataclass(frozen=True, slots=True)
class Example:
    """One row as plain Python values, read anew for each caller, who may therefore change them."""

    prompt: str | list[dict[str, Any]]
    label: Any
    columns: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    text: str

    def columns(self) -> dict[str, Any]:
        """Parsed anew at each call, so that a reward cannot change what the next one sees."""
        columns: dict[str, Any] = json.loads(self.text)
        return columns

    def fault(self, message: str, key: str = "data.path") -> RequestError:
        return bad_input(key, f"{self.path}:{self.line}: {message}")


def read_rows(path: Path, prompt_key: str, label_key: str | None) -> list[Row]:
    """Every row of the file, each with a well-formed prompt and a label."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise bad_input("data.path", f"cannot read {path}: {error.strerror}; give a JSONL file") from error
    rows = []
    for number, line in enumerate(lines, start=1):
        row = Row(path, number, _decode(line, f"{path}:{number}"))
        if row.text:
            _check(row, prompt_key, label_key)
            rows.append(row)
    if not rows:
        raise bad_input("data.path", f"{path} has no rows; {_FORMAT}")
    return rows


def _decode(line: bytes, place: str) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise bad_input(
            "data.path", f"{place}: the line is longer than {MAX_LINE_BYTES >> 20} MiB; {_FORMAT}"
        )
    try:
        return line.decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise bad_input("data.path", f"{place}: this is not UTF-8 text; save it as JSONL in UTF-8") from error


def _check(row: Row, prompt_key: str, label_key: str | None) -> None:
    columns = _parse(row)
    if prompt_key not in columns:
        advice = suggest(prompt_key, list(columns))
        raise row.fault(f"the row has no column {prompt_key!r}; {advice}", "data.prompt_key")
    if label_key is not None and label_key not in columns:
        advice = f"{suggest(label_key, list(columns))} (for data without labels, set data.label_key to null)"
        raise row.fault(f"the row has no column {label_key!r}; {advice}", "data.label_key")
    if problem := _prompt_problem(columns[prompt_key]):
        raise row.fault(problem)


def _parse(row: Row) -> dict[str, Any]:
    try:
        columns = json.loads(row.text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"column {error.colno} of {row.text[:_EXCERPT]!r}{'...' if len(row.text) > _EXCERPT else ''}"
        raise row.fault(f"not valid JSON at {place} ({error.msg}); {_FORMAT}") from error
    except RecursionError as error:
        raise row.fault("the row is nested too deeply; flatten it") from error
    except ValueError as error:
        raise row.fault(str(error)) from error
    if not isinstance(columns, dict):
        raise row.fault(f"the row is not an object; {_FORMAT}")
    return columns


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated; keep one")
    return mapping


def _prompt_problem(prompt: object) -> str | None:
    if isinstance(prompt, str):
        texts = [prompt]
    elif isinstance(prompt, list):
        texts = []
        for number, message in enumerate(prompt, start=1):
            match message:
                case {"role": str(), "content": str(content)}:
                    texts.append(content)
                case _:
                    return (
                        f'message {number} of the prompt must look like {{"role": "user", "content": "text"}}'
                    )
    else:
        return f"the prompt must be text in quotes or a list of chat messages, not {json.dumps(prompt):.40}"
    return (
        None if any(text.strip() for text in texts) else "the prompt is empty; fill it in or remove the row"
    )
