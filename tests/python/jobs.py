"""Runs the real `baton` command, and reads what it leaves."""

import json
import os
import secrets
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("BATON_PROGRAMS", Path(sys.executable).parent))
QUICKSTART = ROOT / "configs/quickstart.yaml"
HALT = "update.on_failure=halt"


class RunFolder:
    def __init__(self, folder):
        self.run_dir = Path(folder) / "run"
        self.invitation = self.run_dir / "baton-cluster/invitation.json"

    def await_until(self, condition):
        """Fails as soon as the job ends. A subclass gives `is_running` and `log`."""

        def holds():
            assert self.is_running(), self.log
            return (self.run_dir / "events.jsonl").exists() and condition()

        await_condition(holds, interval=0.1)

    def events(self, kind):
        return [row for row in self._rows("events.jsonl") if row["event"] == kind]

    def phases(self, version, worker=0):
        """Each phase's name, with its status unless that is ok."""
        rows = [row for row in self.events("phase") if (row["version"], row["worker"]) == (version, worker)]
        return [row["phase"] + ("" if row["status"] == "ok" else f":{row['status']}") for row in rows]

    def metric(self, name):
        return [row[name] for row in self._rows("metrics.jsonl")]

    def counted(self, name):
        """By step, the last row of each."""
        return dict(zip(self.metric("step"), self.metric(name), strict=True))

    def _rows(self, name):
        return [json.loads(line) for line in (self.run_dir / name).read_text().split("\n")[:-1]]


class Job(RunFolder):
    def __init__(self, folder, *overrides, file=QUICKSTART, command="run", device="cpu", wrapper=()):
        super().__init__(folder)
        self._mark = secrets.token_hex(8)
        settings = [f"run_dir={json.dumps(str(self.run_dir))}", f"cluster.device={device}", *overrides]
        self.process = subprocess.Popen(
            [*wrapper, PROGRAMS / "baton", command, file, *settings],
            cwd=folder,
            env=os.environ | {"BATON_TEST_MARK": self._mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, status=0, recovers=False, timeout=540):
        """Waits, and checks the exit status, that no process is left, and that no retry hid a fault."""
        try:
            self.stdout, self.stderr = self.process.communicate(timeout=timeout)
        finally:
            self.process.kill()
        assert self.process.returncode == status, self.stderr
        assert self.processes() == []
        if status == 0 and self.run_dir.exists() and not recovers:
            assert self.events("recovery") == []
        return self

    def is_running(self):
        return self.process.poll() is None

    @property
    def log(self):
        return self.process.communicate()

    def restarts(self):
        """A dying server drops its connections first, so a retry may come before word of its end."""
        return [row for row in self.events("recovery") if row["action"] != "retry"]

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("BATON_TEST_MARK") == self._mark]

    def await_step(self):
        def stepped():
            assert self.process.poll() is None, self.process.communicate()
            return (self.run_dir / "metrics.jsonl").exists() and (
                self.run_dir / "metrics.jsonl"
            ).stat().st_size

        await_condition(stepped)


def await_condition(condition, patience=180, interval=0.02):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval)


def own_trainer(folder, body):
    """The override that runs `body` as the trainer, with `job` entered and the quickstart's `model` built."""
    header = """
        import os, torch, baton
        with baton.Trainer() as job:
            model = baton.load_model(job.model_path).to(job.device)
    """
    script = Path(folder) / "loop.py"
    script.write_text(textwrap.dedent(header) + textwrap.indent(textwrap.dedent(body), "    "))
    return f"trainer.command=[python, {script.name}]"


def baton(*arguments, status=0, cwd=None):
    """For a command that starts no job."""
    done = subprocess.run(
        [PROGRAMS / "baton", *arguments], cwd=cwd, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == status, done.stderr
    return done
