"""A run in Weights & Biases."""

import inspect
import os
from pathlib import Path
from typing import Any

from baton._watch.dashboard import Dashboard

# The library reads this as it is imported, and would otherwise report on itself to its makers.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb

# Users put credentials into the free-form options.
_UNSHARED = "options", "watch"


class Target(Dashboard):
    def __init__(self, job: dict[str, Any]) -> None:
        given = job["watch"]["wandb"]
        inspect.signature(wandb.init).bind(**given)
        self._run_dir = Path(job["run_dir"])
        self._id_file = self._run_dir / "wandb/baton-run-id"
        self._arguments = {"project": "baton", "name": self._run_dir.name, "dir": self._run_dir} | given
        self._arguments["config"] = _without_secrets(job) | given.get("config", {})
        self._arguments["settings"] = wandb.Settings(
            **{"console": "off", "silent": True} | given.get("settings", {})
        )

    def open(self) -> str:
        self.wants_history = not self._id_file.exists()
        earlier = {} if self.wants_history else {"id": self._id_file.read_text(), "resume": "allow"}
        self._run = wandb.init(**earlier | self._arguments)
        self._id_file.parent.mkdir(exist_ok=True)
        self._id_file.write_text(self._run.id)
        # Its own step only ever rises, and would drop what comes again after a roll-back.
        self._run.define_metric("*", step_metric="step")
        return f"Weights & Biases has the run at {self._run.url or Path(self._run.dir).parent}"

    def show(self, step: int, t: float, figures: dict[str, float], *, is_evaluation: bool) -> None:
        self._run.log(figures | {"step": step})

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)


def _without_secrets(section: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_secrets(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if key not in _UNSHARED
    }
