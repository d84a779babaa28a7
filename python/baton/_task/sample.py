"""What a reward function receives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One response to one row of the data."""

    prompt: str | list[dict[str, Any]]
    """As in the data file: text, or a list of chat messages."""
    response: str
    """Decoded, without special tokens and without the token that stopped it."""
    label: Any
    """The value of the `data.label_key` column, or None if that key is null."""
    columns: Mapping[str, Any]
    """The whole row."""
    row: int
    """Counted from 0, blank lines aside."""
    response_tokens: tuple[int, ...]
    """Every id that the engine sampled, and any that `rollout.function` appended."""
    truncated: bool
    """Whether the response was cut at `rollout.max_new_tokens`."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What `rollout.function` left in `episode.metadata`."""
