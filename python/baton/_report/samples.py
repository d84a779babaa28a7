"""The best and the worst answers of a run's last saved step."""

from collections.abc import Iterable
from dataclasses import dataclass

from baton._logs import Row, Tail
from baton._report.run import Run

_SHOWN = 5


@dataclass(frozen=True)
class Extremes:
    step: int
    best: list[Row]
    worst: list[Row]


def find_extremes(run: Run) -> Extremes | None:
    for step in sorted(run.history.committed_at, reverse=True):
        scored = [
            {name: row[name] for name in ("reward", "row", "prompt", "response", "finish")}
            for row in Tail(run.folder / f"samples/step-{step}.jsonl").rows()
            if row["reward"] is not None
        ]
        if scored:
            scored.sort(key=lambda row: row["reward"])
            return Extremes(step, _one_for_each_prompt(reversed(scored)), _one_for_each_prompt(scored))
    return None


def _one_for_each_prompt(samples: Iterable[Row]) -> list[Row]:
    first: dict[int, Row] = {}
    for sample in samples:
        first.setdefault(sample["row"], sample)
    return list(first.values())[:_SHOWN]
