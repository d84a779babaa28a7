"""Times update rounds of a real coordinator with many workers that have no engine, beside bare ZeroMQ."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from jobs import PROGRAMS, peak_memory_mb, quickstart_command

CASES = "128", "256", "512", "1024"
ROUNDS = 21


def measure(case: str) -> dict[str, object]:
    workers = int(case)
    with tempfile.TemporaryDirectory() as name:
        run_dir = Path(name) / "run"
        settings = {
            "run_dir": str(run_dir),
            "rollout": {"prompts": 1, "samples_per_prompt": 2, "max_new_tokens": 1},
            "schedule": {"steps": 2 * ROUNDS},
            "cluster": {
                "launcher": "external",
                "device": "cpu",
                "memory": "1GiB",
                "devices": workers + 1,
                "placement": "separate",
                "trainer_devices": 1,
            },
            "update.on_failure": "halt",
        }
        with subprocess.Popen(quickstart_command(settings), stdout=subprocess.DEVNULL) as coordinator:
            try:
                while coordinator.poll() is None and not (run_dir / "baton-cluster/invitation.json").exists():
                    time.sleep(0.1)
                command = [str(PROGRAMS / "baton-bench-scale"), str(run_dir), str(ROUNDS)]
                rounds = json.loads(subprocess.check_output(command, timeout=600))
                memory_mb = peak_memory_mb(coordinator.pid)
            finally:
                coordinator.kill()
    # The next rollout's request may overtake the answer to `publish`.
    if any(not 0 <= each["messages"] - each["bare_messages"] <= 2 for each in rounds):
        raise RuntimeError(f"the bare exchange did not have as many messages as the rounds: {rounds}")
    baton_s = median(each["baton_s"] for each in rounds)
    return {
        "case": case,
        "baton_s": baton_s,
        "floor_s": median(each["plain_s"] for each in rounds),
        "peer": "bare ZeroMQ, encrypted as Baton's links are",
        "peer_s": median(each["encrypted_s"] for each in rounds),
        "messages": rounds[0]["bare_messages"],
        "us_per_worker": 1e6 * baton_s / workers,
        "coordinator_mb": memory_mb,
    }
