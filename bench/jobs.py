"""Runs the real `baton` command for a benchmark, and reads what it leaves."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = Path(os.environ.get("BATON_PROGRAMS", Path(sys.executable).parent))


def quickstart_command(settings: Mapping[str, Any]) -> list[str]:
    command = [str(PROGRAMS / "baton"), "run", str(ROOT / "configs/quickstart.yaml")]
    return command + [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def run_quickstart(settings: Mapping[str, Any], overrides: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*quickstart_command(settings), *overrides], capture_output=True, text=True, check=False
    )


def finish_quickstart(run_dir: Path, settings: Mapping[str, Any], overrides: Sequence[str]) -> None:
    """Without retries, which would be measured with the rest."""
    job = run_quickstart({"run_dir": str(run_dir), "update.on_failure": "halt", **settings}, overrides)
    if job.returncode:
        raise RuntimeError(f"the job failed:\n{job.stderr}")


def read_rows(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def read_steps(run_dir: Path) -> list[dict[str, Any]]:
    return [row for row in read_rows(run_dir / "events.jsonl") if row["event"] == "step"]


def largest_lag(run_dir: Path) -> int:
    return max(int(row["step"] - 1 - row["versions"][0]) for row in read_steps(run_dir))


def peak_memory_mb(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def paired(
    baton_s: Sequence[float], floor_s: Sequence[float] | None, peer: str | None, peer_s: Sequence[float]
) -> dict[str, object]:
    """A row of medians. Each `over` has the least, the median and the greatest of the rounds' own ratios."""
    row: dict[str, object] = {"baton_s": median(baton_s), "floor_s": None, "peer": peer, "peer_s": None}
    for name, times in ("floor", floor_s), ("peer", peer_s if peer else None):
        if times is not None:
            ratios = [ours / theirs for ours, theirs in zip(baton_s, times, strict=True)]
            row |= {f"{name}_s": median(times), f"over_{name}": [min(ratios), median(ratios), max(ratios)]}
    return row
