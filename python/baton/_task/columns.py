"""Where a row keeps its prompt, label and tools, and what they must look like."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from baton._task.errors import suggest
from baton._task.rows import Columns

MISSING: Any = object()

# Stands for the template's markup, so that many short messages count as a long prompt.
_BYTES_PER_MESSAGE = 32


class BadRow(Exception):
    """`setting` is the name of the data's job key that the user should look at."""

    def __init__(self, problem: str, setting: str = "path") -> None:
        super().__init__(problem)
        self.setting = setting


@dataclass(frozen=True, slots=True)
class Example:
    """One row as plain Python values, read anew for each caller, who may therefore change them."""

    prompt: str | list[dict[str, Any]]
    label: Any
    columns: Columns
    tools: list[dict[str, Any]] | None = None


@dataclass(frozen=True, slots=True)
class Keys:
    prompt: str
    label: str | None
    tools: str | None

    def example(self, columns: Columns, *, padded: bool) -> Example:
        prompt, tools = look_up(columns, self.prompt), self._tools(columns)
        if padded:
            # Templates ask whether a message has a key, not whether it is null.
            prompt, tools = _without_nulls(prompt), _without_nulls(tools)
        return Example(prompt, None if self.label is None else look_up(columns, self.label), columns, tools)

    def check(self, columns: Columns, *, padded: bool) -> int:
        """Returns about how many bytes the tokenizer will be given."""
        prompt = look_up(columns, self.prompt)
        if prompt is MISSING:
            raise BadRow(_no_column(columns, self.prompt), "prompt_key")
        if self.label is not None:
            label, advice = look_up(columns, self.label), "for data without labels, set label_key to null"
            if label is MISSING:
                raise BadRow(f"{_no_column(columns, self.label)} ({advice})", "label_key")
            if label is None and padded:
                raise BadRow(f"the row has no value in {self.label!r} ({advice})", "label_key")
        tools = self._tools(columns)
        return _prompt_bytes(prompt) + (len(str(tools)) if tools else 0)

    def _tools(self, columns: Columns) -> list[dict[str, Any]] | None:
        tools = None if self.tools is None else look_up(columns, self.tools)
        if tools is None or tools is MISSING or tools == "":
            return None
        if isinstance(tools, str):
            try:
                tools = json.loads(tools)
            except (ValueError, RecursionError) as error:
                raise BadRow(f"the text in {self.tools!r} is not valid JSON ({error})") from error
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise BadRow(f"{self.tools!r} must be a list of objects, one for each tool, not {tools!r:.40}")
        return tools or None


def look_up(columns: Mapping[str, Any], key: str) -> Any:
    """A dot reaches into a mapping, unless a column has the dot in its name."""
    if key in columns:
        return columns[key]
    dot = len(key)
    while (dot := key.rfind(".", 0, dot)) >= 0:
        inner = columns.get(key[:dot])
        if isinstance(inner, dict) and (value := look_up(inner, key[dot + 1 :])) is not MISSING:
            return value
    return MISSING


def _no_column(columns: Columns, key: str) -> str:
    names = list(columns)
    names += [
        f"{name}.{inner}" for name, value in columns.items() if isinstance(value, dict) for inner in value
    ]
    return f"the row has no column {key!r}; {suggest(key, names)}"


def _prompt_bytes(prompt: object) -> int:
    if isinstance(prompt, str):
        text, markup = prompt, 0
    elif isinstance(prompt, list):
        text, markup = "", _BYTES_PER_MESSAGE * len(prompt)
        for number, message in enumerate(prompt, start=1):
            if not (
                isinstance(message, dict)
                and isinstance(message.get("role"), str)
                and isinstance(message.get("content"), str)
            ):
                raise BadRow(
                    f'message {number} of the prompt must look like {{"role": "user", "content": "text"}}'
                )
            text += message["content"]
    else:
        shown = json.dumps(prompt, default=repr)
        raise BadRow(f"the prompt must be text in quotes or a list of chat messages, not {shown:.40}")
    if not text.strip():
        raise BadRow("the prompt is empty; fill it in or remove the row")
    return markup + len(encode_text(text))


def encode_text(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BadRow(f"the prompt holds half a character, {text[error.start]!a}; remove it") from error


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
