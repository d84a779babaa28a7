"""Reads what a job appends to its logs, and hands it to the dashboards."""

import sys
import time
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path

from baton._logs import History, events_of, metrics_of
from baton._watch.dashboard import Dashboard


class Follower:
    def __init__(self, run_dir: Path, dashboards: dict[str, Dashboard]) -> None:
        """Whatever the logs hold by now is history."""
        self._dashboards = dashboards
        self._events, self._metrics = events_of(run_dir), metrics_of(run_dir)
        self._succeeded = False
        history = History()
        for event in self._events.rows():
            history.note(event)
        steps = history.steps(self._metrics)
        for dashboard in filter(lambda each: each.wants_history, dashboards.values()):
            for row in steps:
                dashboard.show_step(row, history.committed_at[row["step"]])
            for row in history.evaluations.values():
                dashboard.show_evaluation(row)

    def catch_up(self) -> None:
        # An evaluation follows its version's step, so the steps that are read after it include that one.
        events = list(self._events.rows())
        for event in events:
            self._tell_all(methodcaller("note", event))
        for row in self._metrics.rows():
            self._tell_all(methodcaller("show_step", row, time.time()))
        for event in events:
            if event["event"] == "eval":
                self._tell_all(methodcaller("show_evaluation", event))
            elif event["event"] == "end":
                self._succeeded = event["status"] == "ok"

    def close(self) -> None:
        self._tell_all(methodcaller("close", self._succeeded))

    def _tell_all(self, tell: Callable[[Dashboard], None]) -> None:
        for key, dashboard in list(self._dashboards.items()):
            try:
                tell(dashboard)
            except Exception as error:
                del self._dashboards[key]
                print(f"baton: warning: {key} has failed, and gets no more: {error}", file=sys.stderr)
