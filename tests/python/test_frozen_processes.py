"""Whole jobs with processes that SIGSTOP has frozen."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from jobs import Job, await_condition, own_trainer

# The shell exits at once, which leaves its child with no parent, session or environment of the job's.
ESCAPE = "subprocess.run('/bin/sleep 600 >/dev/null 2>&1 &', shell=True, env={}, start_new_session=True)"


def await_file(job, path):
    await_condition(lambda: path.exists() or job.process.poll() is not None)
    assert path.exists(), job.process.communicate()


def running(processes, word):
    return [each for each in processes if any(part.endswith(word) for part in each.cmdline())]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_frozen_deaf_and_escaped_processes_all_end_with_a_killed_coordinator(tmp_path):
    (tmp_path / "reward.py").write_text(f"import subprocess\n{ESCAPE}\ndef score(sample):\n    return 0\n")
    trainer = own_trainer(
        tmp_path,
        f"""
        import signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        {ESCAPE}
        job.attach(model)
        job.publish()
        open("published", "w").close()
        signal.pause()
        """,
    )
    job = Job(tmp_path, trainer, "reward.function=reward.py:score")
    await_file(job, tmp_path / "published")
    everyone = psutil.Process(job.process.pid).children(recursive=True)
    assert len(running(everyone, "/bin/sleep")) >= 2
    sockets = Path(running(everyone, "baton-worker")[0].cmdline()[-1])
    assert (sockets / "coordinator").is_socket()
    for word in "baton-worker", "baton._engine", "baton._task":
        running(everyone, word)[0].suspend()

    job.process.kill()
    killed = time.monotonic()
    await_condition(lambda: all(map(has_ended, everyone)) and not sockets.exists(), patience=60)
    print(f"{len(everyone)} processes and the sockets were gone after {time.monotonic() - killed:.2f}s")
    job.finish(-signal.SIGKILL)


@pytest.mark.full
def test_the_late_reply_of_a_worker_that_was_frozen_in_an_update_is_ignored(tmp_path):
    # The job lasts a few seconds past its failure, for as long as this trainer stays.
    trainer = own_trainer(
        tmp_path,
        """
        import signal
        job.attach(model)
        try:
            job.publish()
        except baton.JobError:
            open("told", "w").close()
            signal.pause()
        """,
    )
    # The rehearsed hang keeps the worker in the phase. Once thawed, it reports that its own deadline passed.
    hang = "faults=[{at: finalize, version: 0, action: hang}]"
    job = Job(tmp_path, trainer, hang, "update.on_failure=halt", "update.timeout=10s")
    await_condition(lambda: (job.run_dir / "events.jsonl").exists() and job.events("fault"))
    (worker,) = running(job.processes(), "baton-worker")
    worker.suspend()
    await_file(job, tmp_path / "told")
    worker.resume()
    error = job.finish(1).stderr.splitlines()[-1]
    assert error.endswith(
        "waited 12s (update.timeout and a margin) for worker 0 in phase finalize of version 0"
    )
    assert not {"finalize", "verify", "continue_generation"} & set(job.phases(0))
