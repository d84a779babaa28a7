"""How long the torch engine stops generating for an update, in the shadow and in place."""

import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from jobs import ROOT, paired, read_rows, run_quickstart
from shapes import dense_of, write_model

GIGABYTES = 0.1, 1.0, 4.0
ROUNDS = 9
# The first swap maps the shadow, and the first rounds fill the pipeline.
UNTIMED_VERSIONS = 2


def measure(gigabytes: float, device: str) -> dict[str, object]:
    swaps = [row for row in _run(gigabytes, device, "shadow") if row["event"] == "swap"]
    phases = [row for row in _run(gigabytes, device, "in_place") if row["event"] == "phase"]
    # A pause first waits for the decoding step under way, which is not lost.
    paused, opened = (
        [row["t"] for row in phases if row["phase"] == name] for name in ("pause", "continue_generation")
    )
    in_place_s = [end - start for start, end in zip(paused, opened, strict=True)]
    return {
        "case": f"shadow, {gigabytes:g} GB",
        **paired([row["seconds"] for row in swaps], None, "update.mode: in_place", in_place_s),
        "longest_ms": 1000 * max(row["seconds"] for row in swaps),
        "recomputed_tokens": median(row["recomputed_tokens"] for row in swaps),
    }


def _run(gigabytes: float, device: str, mode: str) -> list[dict[str, Any]]:
    last = UNTIMED_VERSIONS + ROUNDS
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        settings = {
            "run_dir": str(folder / "run"),
            "model.path": write_model(folder / "model", dense_of(gigabytes)),
            "rollout": {"prompts": 1, "samples_per_prompt": 4, "max_new_tokens": 16},
            # The trainer has left before the first checkpoint is due.
            "schedule": {"steps": last + 8, "checkpoint_every": last + 8, "max_staleness": 4},
            "cluster": {"device": device, "devices": 2, "placement": "separate", "memory": "1024GiB"},
            "trainer": {"command": ["python", str(ROOT / "bench/stall_trainer.py"), str(last)]},
            "engine": {},
            "update": {"mode": mode, "probe": False, "on_failure": "halt"},
        }
        job = run_quickstart(settings, ["cluster.devices_per_gpu=2"] if device == "cuda" else [])
        events = read_rows(folder / "run/events.jsonl") if (folder / "run/events.jsonl").exists() else []
    # The trainer leaves after its last version, which fails the job but spares saving the model.
    if sum(row["event"] == "step" for row in events) != last:
        raise RuntimeError(f"the job for {mode} failed:\n{job.stderr}")
    return [row for row in events if UNTIMED_VERSIONS < row.get("version", 0) <= last]
