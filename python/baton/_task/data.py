"""A job's data sets, with every row's columns checked."""

import hashlib
import re
from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baton._channel import RequestError
from baton._task.columns import MISSING, BadRow, Example, Keys, look_up
from baton._task.errors import bad_input
from baton._task.jsonl import FORMAT, JsonLines
from baton._task.rows import Columns, File, Rows

_SLICED = re.compile(r"(.*)@\[(-?\d+)?:(-?\d+)?\]", re.DOTALL)
_PARQUET_MAGIC = b"PAR1"


class DataSet:
    def __init__(self, settings: Mapping[str, Any], section: str) -> None:
        """`section` is where `settings` stand in the job, such as `eval.sets[0]`."""
        self.section = section
        self._keys = Keys(settings["prompt_key"], settings["label_key"], settings.get("tools_key"))
        path, part = _split_off_slice(settings["path"])
        self._rows = _open_rows(path, settings, section)
        self._taken = range(len(self._rows))[part]
        if not self._taken:
            advice = f"the whole has {len(self._rows)}" if self._rows else FORMAT
            raise bad_input(f"{section}.path", f"{settings['path']} has no rows; {advice}")
        self.has_tools_column = False
        self.digest, sizes = self._scan()
        self.prompt_bytes = np.frombuffer(sizes, np.uint32)

    def __len__(self) -> int:
        return len(self._taken)

    def __getitem__(self, row: int) -> Example:
        return self._keys.example(self._rows.read(self._taken[row]), padded=self._rows.pads_with_null)

    def fault(self, row: int, problem: str, key: str | None = None) -> RequestError:
        return bad_input(key or f"{self.section}.path", self._rows.describe(self._taken[row], problem))

    def _scan(self) -> tuple[str, "array[int]"]:
        keys, digest, sizes = self._keys, hashlib.sha256(), array("I")
        names = [name for name in (keys.prompt, keys.label, keys.tools) if name is not None]
        try:
            for columns in self._rows.scan(self._taken, names, digest.update):
                sizes.append(self._check(len(sizes), columns))
        except BadRow as error:
            raise self.fault(len(sizes), str(error), f"{self.section}.{error.setting}") from error
        return digest.hexdigest(), sizes

    def _check(self, row: int, columns: Columns) -> int:
        if self._keys.tools is not None and look_up(columns, self._keys.tools) is not MISSING:
            self.has_tools_column = True
        padded = self._rows.pads_with_null
        try:
            return self._keys.check(columns, padded=padded)
        except BadRow:
            # A scan leaves out the other columns, among which is the one that a mistyped key meant.
            return self._keys.check(self._rows.read(self._taken[row]), padded=padded)


def open_training_data(job: Mapping[str, Any]) -> DataSet | None:
    settings = job["data"]
    if not settings["path"]:
        return None
    # A service's trainer brings its own prompts and rewards, so any data only serves as an example.
    data = DataSet({**settings, "label_key": None} if job.get("served") else settings, "data")
    if settings.get("tools_key") and not data.has_tools_column:
        raise bad_input(
            "data.tools_key",
            f"no row of {settings['path']} has a column {settings['tools_key']!r}; correct or remove the key",
        )
    return data


def open_eval_sets(job: Mapping[str, Any]) -> list[DataSet]:
    sets = [] if job.get("served") else job.get("eval", {}).get("sets", [])
    inherited = {key: job["data"].get(key) for key in ("prompt_key", "label_key", "tools_key")}
    return [DataSet(inherited | settings, f"eval.sets[{index}]") for index, settings in enumerate(sets)]


def _split_off_slice(path: str) -> tuple[str, slice]:
    sliced = _SLICED.fullmatch(path)
    if sliced is None or Path(path).exists():
        return path, slice(None)
    return sliced[1], slice(*(bound and int(bound) for bound in sliced.group(2, 3)))


def _open_rows(path: str, settings: Mapping[str, Any], section: str) -> Rows:
    """Imports the datasets library only where it is needed, since that takes a second."""
    # The coordinator has made every path absolute, so any other text is a hub id.
    if Path(path).is_dir() or not Path(path).is_absolute():
        from baton._task.tables import open_collection

        usual_split = "train" if section == "data" else "test"
        return open_collection(path, settings.get("subset"), settings.get("split"), usual_split, section)
    for setting in ("subset", "split"):
        if settings.get(setting) is not None:
            raise bad_input(
                f"{section}.{setting}", f"{path} is one file, and has no {setting}s; remove the key"
            )
    files, key = [File(path, Path(path))], f"{section}.path"
    try:
        with Path(path).open("rb") as file:
            is_parquet = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
    except OSError as error:
        raise bad_input(key, f"cannot read {path}: {error.strerror}; check the path") from error
    if is_parquet:
        from baton._task.tables import open_parquet

        return open_parquet(files, key)
    return JsonLines(files, key)
