"""Starts one set of gloo ranks for all the cases of a test module."""

import importlib
import os
import subprocess
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import psutil
import torch.distributed as dist
import torch.multiprocessing

RANKS = 4


def run_cases(module, cases, folder):
    """Calls each named function of the module on every rank. Returns what each raised, as text."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    parent = psutil.Popen([sys.executable, __file__, module, folder, *cases], env=environment)
    try:
        parent.wait(timeout=400)
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for process in (*parent.children(), parent):
            process.kill()
    outcomes = {case: [Path(folder, f"{case}.{rank}") for rank in range(RANKS)] for case in cases}
    return {
        case: "".join(file.read_text() if file.exists() else f"{file.name} never ended\n" for file in files)
        for case, files in outcomes.items()
    }


def _run_rank(rank, module, folder, cases):
    patience = timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", patience, RANKS, rank)
    for case in cases:
        failure = ""
        try:
            getattr(module, case)(folder)
        except BaseException:
            failure = f"rank {rank}: {traceback.format_exc()}"
        (folder / f"{case}.{rank}").write_text(failure)
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forking after the imports pays for them once.
    arguments = importlib.import_module(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    torch.multiprocessing.start_processes(_run_rank, arguments, RANKS, start_method="fork")
