"""Streams real Adam steps on SmolLM2-135M from one host to another, and counts the bytes that cross."""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from jobs import PROGRAMS, ROOT, read_rows, run_quickstart

MODEL = "HuggingFaceTB/SmolLM2-135M"
# Whether the FP32 masters start anywhere that rounds to the checkpoint's BF16 values, or on them.
CASES = {"smollm2": False, "smollm2-spread": True}
ADAM_STEPS = 12
# After those, for the peer.
WHOLE_UPDATES = 3


def start_keeper(stack: ExitStack, run_dir: Path, device: int, host: str) -> int:
    command = [str(PROGRAMS / "baton-worker"), f"--join={run_dir}", f"--index={device}", f"--host={host}"]
    keeper = stack.enter_context(subprocess.Popen([*command, "--wait=600"], stderr=subprocess.DEVNULL))
    stack.callback(keeper.terminate)
    return keeper.pid


def measure(case: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        run_dir, figures = Path(name) / "run", Path(name) / "figures.json"
        engine_keeper = start_keeper(stack, run_dir, 0, "engine")
        start_keeper(stack, run_dir, 1, "trainer")
        order = {
            "keeper": engine_keeper,
            "spread": CASES[case],
            "adam_steps": ADAM_STEPS,
            "out": str(figures),
        }
        steps = ADAM_STEPS + WHOLE_UPDATES
        settings = {
            "run_dir": str(run_dir),
            "model.path": MODEL,
            "rollout": {"prompts": 1, "samples_per_prompt": 1, "max_new_tokens": 1},
            # The trainer has left before the first checkpoint is due.
            "schedule": {"steps": steps + 1, "checkpoint_every": steps + 1},
            "cluster": {"launcher": "external", "device": "cpu", "devices": 2, "placement": "separate"},
            "trainer": {"command": ["python", str(ROOT / "bench/delta_trainer.py"), json.dumps(order)]},
            "engine": {},
            # The trainer compares every byte, and the probe would be most of the time.
            "update": {"probe": False, "on_failure": "halt"},
        }
        job = run_quickstart(settings, [])
        # The trainer leaves once it has its figures, which fails the job but spares saving the model.
        if not figures.exists():
            raise RuntimeError(f"the job for {case} failed:\n{job.stderr}")
        rows = json.loads(figures.read_text())
        updates = {
            row["version"]: row for row in read_rows(run_dir / "events.jsonl") if row["event"] == "update"
        }
    for row in rows:
        update = updates[row["step"]]
        row["bytes_share"] = update["streamed_bytes"] / update["streamed_full_bytes"]
    deltas, wholes = rows[:ADAM_STEPS], rows[ADAM_STEPS:]
    if any(row["bytes_share"] != 1 for row in wholes):
        raise RuntimeError("the updates that stand for the peer did not go whole")
    return {
        "case": case,
        "baton_s": median(row["publish_s"] for row in deltas),
        "floor_s": median(row["floor_s"] for row in deltas),
        "peer": "the same stream, whole",
        "peer_s": median(row["publish_s"] for row in wholes),
        "full_bytes": updates[1]["streamed_full_bytes"],
        "changed_share": [row["changed_share"] for row in deltas],
        "bytes_share": [row["bytes_share"] for row in deltas],
        "largest_bytes_share": max(row["bytes_share"] for row in deltas),
        "bit_identical": all(row["bit_identical"] for row in rows),
    }
