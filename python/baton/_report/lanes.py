"""Who had each device and when, from the rows of events.jsonl."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from baton._logs import Row


class Span(NamedTuple):
    start: float
    end: float
    name: str
    """`generate`, `train`, `swap`, or a phase."""
    version: int
    failed: bool = False


class Lanes:
    def __init__(self) -> None:
        self._timed: dict[int, list[Span]] = defaultdict(list)
        self._generating: dict[int, list[Span]] = defaultdict(list)
        self._training: dict[int, list[Span]] = defaultdict(list)
        self._trainer_devices: set[int] = set()
        self._engine_devices: set[int] = set()
        # For each engine, its devices whose gates are open.
        self._serving: dict[int, set[int]] = defaultdict(set)

    def note(self, event: Row) -> None:
        t = event["t"]
        match event:
            case {"event": "start"}:
                self._trainer_devices.clear()
                self._serving.clear()
            case {"event": "lease", "held": held, "device": device}:
                if "trainer_weights" in held:
                    self._trainer_devices.add(device)
                if "engine_weights" in held:
                    self._engine_devices.add(device)
            case {"event": "step", "trained": [start, end]}:
                for device in self._trainer_devices:
                    self._training[device].append(Span(start, end, "train", event["step"]))
            case {"event": "phase", "status": "ok" | "failed"} | {"event": "swap"}:
                self._note_phase(event, event.get("phase", "swap"), event.get("status") == "failed")
            case {"event": "samples"}:
                for device in self._serving[event["engine"]]:
                    self._generating[device][-1] = self._generating[device][-1]._replace(end=t)

    def devices(self) -> list[int]:
        return sorted({*self._timed, *self._training, *self._engine_devices})

    def spans(self, device: int) -> list[Span]:
        """In order, and none overlaps the next. Generation gives way to what shares the device with it."""
        worker = device
        if device in self._engine_devices:
            # Only the worker of a server's first device reports, for all of its devices.
            worker = max((each for each in self._timed if each <= device), default=device)
        timed: list[Span] = []
        for span in sorted(
            [*self._timed.get(worker, []), *self._training[device]], key=lambda span: span.end
        ):
            timed.append(span._replace(start=max(span.start, timed[-1].end)) if timed else span)
        return sorted([*timed, *_between(self._generating[worker], timed)])

    def _note_phase(self, event: Row, name: str, failed: bool) -> None:
        t, device, serving = event["t"], event["worker"], self._serving[event["engine"]]
        self._timed[device].append(Span(t - event["seconds"], t, name, event["version"], failed))
        if name in ("continue_generation", "swap") and not failed:
            if name == "swap" and device in serving:
                self._generating[device][-1] = self._generating[device][-1]._replace(end=t)
            serving.add(device)
            self._generating[device].append(Span(t, t, "generate", event["version"]))
        elif name in ("flush", "sleep"):
            # The samples that a pause cuts short are logged after the pause itself.
            serving.discard(device)


def _between(spans: list[Span], obstacles: list[Span]) -> Iterator[Span]:
    index = 0
    for span in spans:
        start = span.start
        while start < span.end:
            while index < len(obstacles) and obstacles[index].end <= start:
                index += 1
            if index == len(obstacles):
                yield span._replace(start=start)
                break
            if start < obstacles[index].start:
                yield span._replace(start=start, end=min(span.end, obstacles[index].start))
            start = obstacles[index].end
