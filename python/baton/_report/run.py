"""What a report and a trace show, gathered in one pass over a run's logs."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from baton._logs import History, Row, events_of, metrics_of
from baton._report.lanes import Lanes


class Incident(NamedTuple):
    t: float
    kind: str
    text: str
    device: int | None = None


@dataclass
class Run:
    folder: Path
    status: Row
    """What `baton status --json` prints."""
    began: float = 0.0
    history: History = field(default_factory=History)
    steps: list[Row] = field(default_factory=list)
    lanes: Lanes = field(default_factory=Lanes)
    incidents: list[Incident] = field(default_factory=list)
    leases: list[tuple[float, int, int]] = field(default_factory=list)
    """The time, the device, and the bytes that it holds from then on."""
    phase_seconds: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """By phase and version, for the slowest worker and with all its attempts."""


def read_run(folder: Path, status: Row) -> Run:
    run = Run(folder, status)
    spent: dict[tuple[str, int, int], float] = defaultdict(float)
    for event in events_of(folder).rows():
        run.began = run.began or event["t"]
        run.history.note(event)
        run.lanes.note(event)
        if incident := _incident(event):
            run.incidents.append(incident)
        if event["event"] == "lease":
            run.leases.append((event["t"], event["device"], event["bytes"]))
        elif event["event"] == "phase" and event["status"] != "skipped":
            spent[event["phase"], event["version"], event["worker"]] += event["seconds"]
    for (phase, version, _), seconds in spent.items():
        run.phase_seconds[phase][version] = max(seconds, run.phase_seconds[phase].get(version, 0))
    run.steps = run.history.steps(metrics_of(folder))
    return run


def _incident(event: Row) -> Incident | None:
    t = event["t"]
    match event:
        case {"event": "fault", "at": phase, "action": action}:
            return Incident(t, "rehearsed fault", f"{action} at {phase}", event.get("worker"))
        case {"event": "phase", "status": "failed", "worker": worker}:
            text = f"worker {worker} failed {event['phase']} of version {event['version']}"
            return Incident(t, "failure", text, worker)
        case {"event": "recovery", "action": action}:
            text = f"{event['role']} {event['index']}, version {event['version']}: {event['reason']}"
            return Incident(t, action.replace("_", " "), text)
        case {"event": "alarm"}:
            return Incident(t, "alarm", f"step {event['step']}: {event['message']}")
        case {"event": "device", "change": "left" | "cut_off" | "given_up" as change, "device": device}:
            return Incident(t, change.replace("_", " "), f"device {device}", device)
        case {"event": "catch_up", "status": "missed"}:
            return Incident(t, "missed catch-up", f"engine {event['engine']}: {event['reason']}")
        case {"event": "start", "resumed": True}:
            return Incident(t, "resume", f"from version {event['version']}")
        case {"event": "end", "status": "failed"}:
            return Incident(t, "stopped" if "signal" in event else "job failed", event["message"])
    return None
