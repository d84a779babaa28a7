"""python -m baton._watch, with a socket to the coordinator as its standard input.

It reads one line, {"job", "open"}, and answers with one: {"lines"} to print, or {"key", "problem"}. Once the
coordinator stops writing or dies, it reads the logs to their end and says {}.
"""

import json
import os
import select
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from baton._watch.dashboard import Dashboard
from baton._watch.follower import Follower

# A slow upload comes last, so that the others have closed by then.
_MODULES = {"prometheus_port": "to_prometheus", "tensorboard": "to_tensorboard", "wandb": "to_wandb"}
_POLL_SECONDS = 0.5
_SECONDS_TO_CLOSE = 60


def main(coordinator: socket.socket) -> None:
    if not (line := coordinator.makefile("rb").readline()):
        return
    order = json.loads(line)
    job = order["job"]
    dashboards: dict[str, Dashboard] = {}
    for name, module in _MODULES.items():
        if job["watch"][name] not in (None, False):
            with _blaming(coordinator, f"watch.{name}"):
                dashboards[f"watch.{name}"] = import_module(f"baton._watch.{module}").Target(job)
    if not order["open"]:
        _say(coordinator, {"lines": []})
        return
    lines = []
    for key, dashboard in dashboards.items():
        with _blaming(coordinator, key):
            lines.append(dashboard.open())
    with _blaming(coordinator, "run_dir"):
        follower = Follower(Path(job["run_dir"]), dashboards)
    _say(coordinator, {"lines": lines})
    while not select.select([coordinator], [], [], _POLL_SECONDS)[0]:
        follower.catch_up()
    signal.alarm(_SECONDS_TO_CLOSE)
    follower.catch_up()
    follower.close()
    _say(coordinator, {})


@contextmanager
def _blaming(coordinator: socket.socket, key: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        advice = ". Install Baton with its extra, [watch]" if isinstance(error, ModuleNotFoundError) else ""
        _say(coordinator, {"key": key, "problem": f"{error}{advice}"})
        raise SystemExit from error


def _say(coordinator: socket.socket, message: dict[str, Any]) -> None:
    with suppress(ConnectionError):
        coordinator.sendall(json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    # Slurm may send it to every process, and the job's end is still to be read then.
    signal.signal(signal.SIGTERM, lambda *_: None)
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main(connection)
