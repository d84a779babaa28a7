"""Event files for TensorBoard."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from baton._watch.dashboard import Dashboard

_FLUSH_SECONDS = 2


class Target(Dashboard):
    """Each run writes the whole history anew, so the curves are whole even if earlier runs wrote none."""

    wants_history = True

    def __init__(self, job: dict[str, Any]) -> None:
        self._folder = Path(job["run_dir"]) / "tensorboard"
        self._last_step = 0

    def open(self) -> str:
        self._writer = EventFileWriter(str(self._folder), flush_secs=_FLUSH_SECONDS)
        self._discard_from(0)
        return f"TensorBoard's files are in {self._folder}"

    def show(self, step: int, t: float, figures: dict[str, float], *, is_evaluation: bool) -> None:
        if not is_evaluation:
            if step <= self._last_step:
                self._discard_from(step)
            self._last_step = step
        values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
        self._writer.add_event(Event(wall_time=t, step=step, summary=Summary(value=values)))

    def close(self, succeeded: bool) -> None:
        self._writer.close()

    def _discard_from(self, step: int) -> None:
        restart = SessionLog(status=SessionLog.START)
        self._writer.add_event(Event(wall_time=time.time(), step=step, session_log=restart))
