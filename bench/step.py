"""Times whole RL steps of a Baton job, and of TRL's GRPOTrainer on the same job."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import mean

from jobs import PROGRAMS, ROOT, paired, read_rows, read_steps

CASES = {"tiny-moe": "configs/quickstart.yaml", "smollm2": "examples/smollm2/job.yaml"}
# TRL samples from the weights that it trains, and neither moves them nor, here, saves them.
AS_TRL = "model.dtype=float32", "cluster.device=cpu", "cluster.offload=auto", "schedule.checkpoint_every=null"
UNTIMED_STEPS = 3
CURVE_POINTS = 5
PARTS = "rollout", "reward", "handover", "train", "update"
# What Baton's trainer and engine ask of the allocator, which helps TRL as well.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

_Rows = list[dict[str, float]]


def measure(case: str, pairs: int, overrides: list[str]) -> dict[str, object]:
    ours, theirs = zip(*(_run_pair(case, seed, overrides) for seed in range(pairs)), strict=True)
    parts = {
        part: mean(row[f"time/{part}_s"] for run in ours for row in run[UNTIMED_STEPS:]) for part in PARTS
    }
    times = [list(map(_step_seconds, runs)) for runs in (ours, theirs)]
    return {
        "case": case,
        **paired(times[0], None, "TRL's GRPOTrainer", times[1]),
        "parts_ms": {part: 1000 * seconds for part, seconds in parts.items()},
        "own_share": 1 - (parts["rollout"] + parts["reward"] + parts["train"]) / mean(times[0]),
        "rewards": list(map(_curve, ours)),
        "peer_rewards": list(map(_curve, theirs)),
    }


def _run_pair(case: str, seed: int, overrides: list[str]) -> tuple[_Rows, _Rows]:
    with tempfile.TemporaryDirectory() as temporary:
        run_dir = Path(temporary) / "run"
        settings = [f"run_dir={run_dir}", f"seed={seed}", "update.on_failure=halt", *AS_TRL, *overrides]
        _run([str(PROGRAMS / "baton"), "run", str(ROOT / CASES[case]), *settings], {})
        _run([sys.executable, str(ROOT / "bench/step_peer.py"), str(run_dir)], KEEP_FREED_MEMORY)
        rows = zip(read_rows(run_dir / "metrics.jsonl"), read_steps(run_dir), strict=True)
        return [row | {"t": step["t"]} for row, step in rows], json.loads((run_dir / "peer.json").read_text())


def _run(command: list[str], environment: dict[str, str]) -> None:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")


def _step_seconds(run: _Rows) -> float:
    timed = run[UNTIMED_STEPS - 1 :]
    return (timed[-1]["t"] - timed[0]["t"]) / (len(timed) - 1)


def _curve(run: _Rows) -> list[float]:
    edges = [len(run) * point // CURVE_POINTS for point in range(CURVE_POINTS + 1)]
    return [mean(row["reward/mean"] for row in run[start:end]) for start, end in pairwise(edges)]
