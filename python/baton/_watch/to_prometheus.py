"""/metrics for Prometheus, on loopback."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Summary, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from baton._logs import Row
from baton._watch.dashboard import Dashboard

_ADDRESS = "127.0.0.1"


class Target(Dashboard):
    def __init__(self, job: dict[str, Any]) -> None:
        self._port = job["watch"]["prometheus_port"]
        self._registry = own = CollectorRegistry()
        own.register(_Status(Path(job["run_dir"]) / "status.json"))
        self._step = Gauge("baton_step", "The last step that has committed", registry=own)
        self._figures = Gauge("baton_metric", "The last value of a metric", ["name"], registry=own)
        self._phases = Summary("baton_phase_seconds", "Phases of updates", ["phase", "status"], registry=own)
        self._recoveries = Counter("baton_recoveries", "Remedies applied", ["action", "role"], registry=own)
        self._alarms = Counter("baton_alarms", "Alarms raised", ["kind"], registry=own)
        self._of_last_step: set[str] = set()

    def open(self) -> str:
        self._server, _ = start_http_server(self._port, _ADDRESS, self._registry)
        return f"Prometheus can read http://{_ADDRESS}:{self._port}/metrics"

    def show(self, step: int, t: float, figures: dict[str, float], *, is_evaluation: bool) -> None:
        for name, value in figures.items():
            self._figures.labels(name).set(value)
        if not is_evaluation:
            # A loss that has become NaN has no value, and must not go on showing its last good one.
            for name in self._of_last_step - figures.keys():
                self._figures.remove(name)
            self._of_last_step = set(figures)
            self._step.set(step)

    def note(self, event: Row) -> None:
        match event["event"]:
            case "start":
                self._step.set(event["version"])
            case "phase":
                self._phases.labels(event["phase"], event["status"]).observe(event["seconds"])
            case "recovery":
                self._recoveries.labels(event["action"], event["role"]).inc()
            case "alarm":
                self._alarms.labels(event["kind"]).inc()

    def close(self, succeeded: bool) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Status(Collector):
    def __init__(self, file: Path) -> None:
        self._file = file

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not self._file.exists() or not (status := json.loads(self._file.read_bytes()))["running"]:
            return
        age = max(0, time.time() - status["t"])
        yield GaugeMetricFamily("baton_status_age_seconds", "Since the coordinator last reported", age)
        gates = GaugeMetricFamily("baton_gate_open", "Whether an engine's rank serves", labels=["worker"])
        versions = GaugeMetricFamily("baton_version", "The version that it holds", labels=["worker"])
        for worker in status["workers"]:
            if worker["engine"] is not None:
                gates.add_metric([str(worker["worker"])], worker["gate_open"])
            if worker["version"] is not None:
                versions.add_metric([str(worker["worker"])], worker["version"])
        waits = GaugeMetricFamily("baton_wait_seconds", "Whom the job waits for", labels=["role", "index"])
        longest = {
            (wait["role"], str(wait["index"])): wait["waited_s"]
            for wait in sorted(status["waits"], key=lambda wait: wait["waited_s"])
        }
        for peer, seconds in longest.items():
            waits.add_metric(peer, seconds + age)
        yield from (gates, versions, waits)
