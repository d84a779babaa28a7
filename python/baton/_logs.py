"""Reads a run folder's logs, also while they are written. docs/run-folder.md has their rows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

Row = dict[str, Any]


class DamagedLogError(ValueError):
    pass


class Tail:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._inode = self._offset = self._lines = 0

    def rows(self) -> Iterator[Row]:
        """Those that have become whole since the last call."""
        if not self._file.exists():
            return
        with self._file.open("rb") as stream:
            # A run that takes a service's folder moves the service's log aside.
            if (inode := os.fstat(stream.fileno()).st_ino) != self._inode:
                self._inode, self._offset, self._lines = inode, 0, 0
            stream.seek(self._offset)
            for line in stream:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                self._lines += 1
                try:
                    yield msgspec.json.decode(line, type=Row)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise DamagedLogError(f"{self._file}:{self._lines}: {error}") from error


def events_of(run_dir: Path) -> Tail:
    return Tail(run_dir / "events.jsonl")


def metrics_of(run_dir: Path) -> Tail:
    return Tail(run_dir / "metrics.jsonl")


def figures_in(row: Row) -> dict[str, float]:
    """The metrics of a step or of an evaluation that have a value."""
    labels = ("t", "event", "version", "set") if row.get("event") == "eval" else ("step",)
    return {name: value for name, value in row.items() if name not in labels and value is not None}


@dataclass
class History:
    """The steps and evaluations that count: none that a resume or a roll-back has gone back on."""

    committed_at: dict[int, float] = field(default_factory=dict)
    evaluations: dict[tuple[int, str], Row] = field(default_factory=dict)

    def note(self, event: Row) -> None:
        match event:
            case {"event": "step", "step": step}:
                self.committed_at[step] = event["t"]
            case {"event": "eval", "version": version, "set": name}:
                self.evaluations[version, name] = event
            case {"event": "start", "version": kept} | {"action": "roll_back", "version": kept}:
                self.committed_at = {step: t for step, t in self.committed_at.items() if step <= kept}
                self.evaluations = {key: row for key, row in self.evaluations.items() if key[0] <= kept}
                if event["event"] == "start" and kept == 0:
                    self.evaluations.clear()

    def steps(self, metrics: Tail) -> list[Row]:
        last = {row["step"]: row for row in metrics.rows()}
        return [last[step] for step in sorted(self.committed_at) if step in last]
