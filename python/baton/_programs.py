"""A wheel's two commands, which become the programs that it carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def baton() -> NoReturn:
    _become("baton")


def worker() -> NoReturn:
    _become("baton-worker")


def _become(name: str) -> NoReturn:
    # Python ignores these, and every process of the job would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("BATON_PYTHON", sys.executable)
    program = str(Path(__file__).parent / "_bin" / name)
    os.execv(program, [program, *sys.argv[1:]])
