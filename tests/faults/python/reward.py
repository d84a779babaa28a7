"""The quickstart's reward, which a test steers through files in the job's folder."""

import json
import os
import subprocess
import time
from pathlib import Path

FOLDER = Path(os.environ["BATON_TEST_FOLDER"])

if (FOLDER / "spawn").exists():
    subprocess.Popen(["sleep", "600"])
    subprocess.Popen(["sleep", "600"], start_new_session=True)


def must_hold():
    try:
        last_allowed = int((FOLDER / "hold").read_text())
        steps = (FOLDER / "run/metrics.jsonl").read_text().splitlines()
    except FileNotFoundError:
        return False
    return bool(steps) and json.loads(steps[-1])["step"] >= last_allowed


def score(sample):
    while must_hold():
        (FOLDER / "held").touch()
        time.sleep(0.05)
    # Slow prompts are the likeliest to be in flight at a kill.
    if sample.row % 5 == 0:
        time.sleep(0.005)
    right = sum(given == wanted for given, wanted in zip(sample.response, sample.label, strict=False))
    return right / len(sample.label)
