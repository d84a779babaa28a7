"""The quickstart's last reward at several bounds on staleness, against the synchronous spread over seeds."""

import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from jobs import finish_quickstart, largest_lag, read_rows

BOUNDS = 0, 1, 4
SEEDS = 0, 1, 2
LAST_STEPS = 20


def measure(device: str, overrides: list[str]) -> list[dict[str, Any]]:
    rows = [_row(bound, device, overrides) for bound in BOUNDS]
    return [row | {"reaches_synchronous": row["mean_reward"] >= min(rows[0]["rewards"])} for row in rows]


def _row(bound: int, device: str, overrides: list[str]) -> dict[str, Any]:
    rewards, lags, seconds = zip(*(_run(bound, seed, device, overrides) for seed in SEEDS), strict=True)
    return {
        "case": f"staleness-{bound}",
        "baton_s": mean(seconds),
        "floor_s": None,
        "peer": None,
        "peer_s": None,
        "largest_lag": max(lags),
        "rewards": rewards,
        "mean_reward": mean(rewards),
        "spread": max(rewards) - min(rewards),
    }


def _run(bound: int, seed: int, device: str, overrides: list[str]) -> tuple[float, int, float]:
    settings = {
        "seed": seed,
        "schedule.max_staleness": bound,
        # There the engine runs ahead as far as the bound allows.
        "cluster": {"device": device, "devices": 2, "placement": "separate"},
    }
    with tempfile.TemporaryDirectory() as name:
        run_dir = Path(name) / "run"
        finish_quickstart(run_dir, settings, overrides)
        metrics, lag = read_rows(run_dir / "metrics.jsonl"), largest_lag(run_dir)
    reward = mean(row["reward/mean"] for row in metrics[-LAST_STEPS:])
    print(f"max_staleness {bound}, seed {seed}: reward {reward:.3f}, largest lag {lag}", file=sys.stderr)
    return reward, lag, mean(row["time/step_s"] for row in metrics)
