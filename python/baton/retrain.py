"""Trains the built-in trainer again on a run's saved samples, with no engine, and saves the model."""

import argparse
import os
from pathlib import Path
from typing import Any

import msgspec
import torch

from baton._grpo.learner import Learner
from baton._loading import find_model
from baton._replay import replay
from baton._saving import save_model


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m baton.retrain", description=__doc__)
    parser.add_argument("run_dir", type=Path, help="the run's folder, which is only read")
    parser.add_argument("output", type=Path, help="a new folder for the model")
    parser.add_argument("--steps", type=int, help="stop after this step; default: the run's last")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args(arguments)
    try:
        _retrain(options.run_dir, options.output, options.steps, torch.device(options.device))
    except ValueError as error:
        parser.exit(2, f"{error}\n")
    except (OSError, FloatingPointError) as error:
        parser.exit(1, f"{error}\n")


def _retrain(run_dir: Path, output: Path, steps: int | None, device: torch.device) -> None:
    if os.path.lexists(output):
        raise ValueError(f"{output} exists already; name a new folder")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("there is no CUDA device; leave out --device")
    output.parent.mkdir(parents=True, exist_ok=True)
    job = _read_job(run_dir / "resolved.yaml")
    batches = replay(run_dir, last_step=steps, device=device)
    learner = Learner(job, job["model"].get("train_path") or job["model"]["path"], device)
    for batch in batches:
        print(msgspec.json.encode({"step": batch.step} | learner.train(batch)).decode(), flush=True)
    save_model(learner.model, str(find_model(job["model"]["path"], weights=False)), str(output))


def _read_job(file: Path) -> dict[str, Any]:
    try:
        job = msgspec.yaml.decode(file.read_bytes(), type=dict[str, Any])
        trainer, cluster = job["trainer"], job["cluster"]
        if trainer.get("command"):
            raise ValueError(f"{file} has a trainer of its own; feed that from baton.replay")
        ranks = cluster["devices"]
        if cluster["placement"] == "separate":
            ranks = cluster["trainer_devices"] or ranks // 2
        if trainer["accumulation"] and ranks > 1:
            raise ValueError(
                f"{file} has trainer.accumulation on {ranks} ranks, whose steps one rank cannot repeat"
            )
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error
    except msgspec.DecodeError as error:
        raise ValueError(f"{file} is damaged: {error}") from error
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no key {error}") from error
    return job


if __name__ == "__main__":
    main()
