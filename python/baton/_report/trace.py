"""A run in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Iterator

from baton._logs import Row
from baton._report.run import Run

# Viewers take process and thread 0 for the idle task.
_JOB = 1
_FIRST_DEVICE = 2


def trace_text(run: Run) -> Iterator[str]:
    yield '{"displayTimeUnit": "ms", "traceEvents": ['
    for index, event in enumerate(_events(run)):
        yield ("," if index else "") + "\n" + json.dumps(event)
    yield "\n]}\n"


def _events(run: Run) -> Iterator[Row]:
    def microseconds(t: float) -> int:
        return max(0, round(1e6 * (t - run.began)))

    def at(t: float, device: int | None) -> Row:
        return {"pid": _JOB, "tid": _JOB if device is None else _FIRST_DEVICE + device, "ts": microseconds(t)}

    yield {"ph": "M", "name": "process_name", "pid": _JOB, "args": {"name": run.folder.resolve().name}}
    yield at(run.began, None) | {"ph": "M", "name": "thread_name", "args": {"name": "job"}}
    for device in run.lanes.devices():
        yield at(run.began, device) | {"ph": "M", "name": "thread_name", "args": {"name": f"device {device}"}}
        for span in run.lanes.spans(device):
            yield at(span.start, device) | {
                "ph": "X",
                "name": f"{span.name} (failed)" if span.failed else span.name,
                "dur": microseconds(span.end) - microseconds(span.start),
                "args": {"version": span.version},
            }
    for step, t in run.history.committed_at.items():
        yield at(t, None) | {"ph": "i", "s": "t", "name": f"step {step}"}
    for each in run.incidents:
        yield at(each.t, each.device) | {"ph": "i", "s": "t", "name": each.kind, "args": {"what": each.text}}
    for t, device, size in run.leases:
        yield at(t, None) | {"ph": "C", "name": f"device {device} holds", "args": {"bytes": size}}
