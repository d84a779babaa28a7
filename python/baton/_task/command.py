"""Whether a user's trainer command can start, found out before anything heavy does."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baton._task.errors import bad_input


def check_command(trainer: Mapping[str, Any]) -> None:
    if not trainer.get("command"):
        return
    program, *arguments = trainer["command"]
    folder = Path(trainer["working_directory"])
    if shutil.which(str(folder / program) if "/" in program else program) is None:
        raise bad_input(
            "trainer.command",
            f"'{program}' is not a program on the PATH or in {folder}; give each word as an item, "
            "as in [python, loop.py]",
        )
    if arguments and arguments[0].endswith(".py") and not (folder / arguments[0]).is_file():
        raise bad_input("trainer.command", f"there is no {arguments[0]} in {folder}; check its spelling")
