"""A million rows, with the real programs. With `-s` this prints the figures of docs/data.md."""

import json
import re
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import Job

MIB = 1 << 20
ROWS_PER_WRITE = 1000


def batches(rows):
    for first in range(0, rows, ROWS_PER_WRITE):
        numbers = range(first, first + ROWS_PER_WRITE)
        yield [{"prompt": f"{n:07}," * 12, "label": f"{n:07}", "extra_info": {"index": n}} for n in numbers]


def write_jsonl(path, rows):
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for batch in batches(rows) for row in batch)


def write_parquet(path, rows):
    pq.write_table(pa.concat_tables(map(pa.Table.from_pylist, batches(rows))), path)


def memory(process, field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10


def run_a_step(folder, write, rows):
    """Returns the coordinator's peak memory, and the memory of the task process that no file backs."""
    folder.mkdir()
    write(folder / "rows", rows)
    began = time.monotonic()
    job = Job(folder, "data.path=rows", "rollout.prompts=2", "rollout.samples_per_prompt=2")
    try:
        job.await_step()
        seconds = time.monotonic() - began
        coordinator = psutil.Process(job.process.pid)
        [task] = [child for child in coordinator.children() if "baton._task" in child.cmdline()]
        peak, private = memory(coordinator, "VmHWM"), memory(task, "RssAnon")
        print(
            f"\n{write.__name__}, {rows} rows, {(folder / 'rows').stat().st_size / MIB:.0f} MiB: first step "
            f"after {seconds:.1f} s; coordinator {peak / MIB:.1f} MiB; task {private / MIB:.0f} MiB and "
            f"{task.cpu_times().user + task.cpu_times().system:.1f} s of CPU"
        )
    finally:
        job.process.terminate()
        job.process.communicate()
        (folder / "rows").unlink()
    assert max(job.events("step")[0]["prompts"]) >= rows // 100
    return peak, private


@pytest.mark.full
@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_memory_does_not_follow_the_size_of_the_data(tmp_path, write):
    small_coordinator, small_task = run_a_step(tmp_path / "small", write, 1000)
    coordinator, task = run_a_step(tmp_path / "large", write, 1_000_000)
    # Four bytes for each row would be twice this.
    assert coordinator - small_coordinator < 2 * MIB
    # The rows' text alone is 150 MiB.
    assert task - small_task < 100 * MIB
