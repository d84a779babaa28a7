"""Parquet files, folders and hub data sets, through the datasets library."""

import bisect
import hashlib
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import datasets
import huggingface_hub.constants
import pyarrow.parquet

from baton._channel import RequestError
from baton._task.errors import bad_input, suggest
from baton._task.jsonl import JsonLines
from baton._task.rows import Columns, File, Rows

# The library would report each load to its makers, even that of a local file, and ask their viewer service.
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
datasets.config.USE_PARQUET_EXPORT = False
huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
datasets.disable_progress_bars()

_ROWS_PER_BATCH = 4096
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_DATA_SUFFIXES = {".jsonl", ".json", ".parquet", ".arrow"}
_MEDIA = (datasets.Image, datasets.Audio, datasets.Video)


class Tables:
    """One mapped table for each file. Loaded together, all would be cast to the first one's types."""

    pads_with_null = True

    def __init__(self, files: Sequence[File], load: Callable[[Path], datasets.Dataset], key: str) -> None:
        self._files = files
        self._key = key
        self._tables = [self._load(file, load) for file in files]
        self._first_rows = [0, *itertools.accumulate(map(len, self._tables))]

    def __len__(self) -> int:
        return self._first_rows[-1]

    def read(self, row: int) -> Columns:
        file, offset = self._locate(row)
        try:
            columns: Columns = self._tables[file][offset]
        except (ValueError, OverflowError) as error:
            raise bad_input(self._key, self.describe(row, f"cannot read the row: {error}")) from error
        return columns

    def scan(self, rows: range, keys: Sequence[str], digest: Callable[[bytes], None]) -> Iterator[Columns]:
        digest(f"{rows.start}:{rows.stop}".encode())
        for file, whole, first in zip(self._files, self._tables, self._first_rows, strict=False):
            wanted = [name for name in whole.column_names if any(_may_hold(name, key) for key in keys)]
            table = whole.select_columns(wanted or whole.column_names)
            stop = min(rows.stop - first, len(table))
            with _blamed(self._key, file.name):
                with file.path.open("rb") as content:
                    digest(hashlib.file_digest(content, "sha256").digest())
                for start in range(max(rows.start - first, 0), stop, _ROWS_PER_BATCH):
                    batch = table[start : min(start + _ROWS_PER_BATCH, stop)]
                    for values in zip(*batch.values(), strict=True):
                        yield dict(zip(batch, values, strict=True))

    def describe(self, row: int, problem: str) -> str:
        file, offset = self._locate(row)
        return f"{self._files[file].name}: row {offset} (counted from 0): {problem}"

    def _locate(self, row: int) -> tuple[int, int]:
        file = bisect.bisect_right(self._first_rows, row) - 1
        return file, row - self._first_rows[file]

    def _load(self, file: File, load: Callable[[Path], datasets.Dataset]) -> datasets.Dataset:
        with _blamed(self._key, file.name):
            table = load(file.path)
        # Arrow would keep, for the rest of the job, the memory in which it decoded the file.
        pyarrow.default_memory_pool().release_unused()
        for name, feature in table.features.items():
            if _holds_media(feature):
                raise bad_input(
                    self._key,
                    f"{file.name}: the column {name!r} holds images, sound or video, and the model would "
                    "see text alone; remove the column",
                )
        strays = list(filter(_PANDAS_INDEX.fullmatch, table.column_names))
        return table.remove_columns(strays) if strays else table


def open_parquet(files: Sequence[File], key: str) -> Rows:
    return Tables(files, _load_parquet, key)


def open_collection(path: str, subset: str | None, split: str | None, usual_split: str, section: str) -> Rows:
    """`path` is a folder or a hub id, and `section` holds the job's keys for it."""
    key = f"{section}.path"

    def choose_split(splits: Sequence[str]) -> str:
        wanted = split or (splits[0] if len(splits) == 1 else usual_split)
        if wanted not in splits:
            raise bad_input(f"{section}.split", f"{path} has no split {wanted!r}; {suggest(wanted, splits)}")
        return wanted

    with _blamed(key, path):
        if _was_saved_to_disk(Path(path)):
            if subset is not None:
                raise bad_input(f"{section}.subset", f"{path} has no subsets; remove the key")
            saved = datasets.load_from_disk(path, keep_in_memory=False)
            splits = saved if isinstance(saved, dict) else {str(saved.split or usual_split): saved}
            names = [part["filename"] for part in splits[choose_split(list(splits))].cache_files]
            return Tables([File(name, Path(name)) for name in names], _load_arrow, key)
        _check_subset(path, subset, f"{section}.subset")
        with tempfile.TemporaryDirectory() as scratch:
            builder = datasets.load_dataset_builder(path, subset, cache_dir=scratch)
        if builder.name not in ("json", "parquet", "arrow"):
            raise bad_input(
                key,
                f"{path} holds {builder.name} files, whose columns have no sure types; "
                "save the data as JSONL or Parquet",
            )
        listed = {str(name): files for name, files in builder.config.data_files.items()}
        if Path(path).is_dir():
            _refuse_strays(Path(path), itertools.chain(*listed.values()), key)
        names = list(listed[choose_split(list(listed))])
        fetched = datasets.DownloadManager(record_checksums=False).download(names)
    files = [File(name, Path(local)) for name, local in zip(names, fetched, strict=True)]
    if builder.name == "json":
        return JsonLines(files, key)
    return Tables(files, _load_parquet if builder.name == "parquet" else _load_arrow, key)


def _check_subset(path: str, subset: str | None, key: str) -> None:
    subsets = datasets.get_dataset_config_names(path)
    if subset is not None and subset not in subsets:
        raise bad_input(key, f"{path} has no subset {subset!r}; {suggest(subset, subsets)}")
    if subset is None and len(subsets) > 1 and datasets.get_dataset_default_config_name(path) is None:
        raise bad_input(key, f"{path} has several subsets; give one of {', '.join(map(repr, subsets))}")


def _refuse_strays(folder: Path, listed: Iterable[str], key: str) -> None:
    """Of `prompts.jsonl` and `test.jsonl`, the library would read the second alone."""
    card = folder / "README.md"
    if card.is_file() and "configs" in (huggingface_hub.metadata_load(card) or {}):
        return
    known = {Path(name).resolve() for name in listed}
    for name in datasets.data_files.resolve_pattern("**", str(folder)):
        if _DATA_SUFFIXES.intersection(Path(name).suffixes) and Path(name).resolve() not in known:
            raise bad_input(
                key,
                f"{name} would be left out: by its name or format it is in none of the folder's splits. "
                "Name one file, or give each a name like train-1 or test-1, in one format",
            )


def _was_saved_to_disk(folder: Path) -> bool:
    marks = datasets.config.DATASET_STATE_JSON_FILENAME, datasets.config.DATASETDICT_JSON_FILENAME
    return any((folder / name).is_file() for name in marks)


def _load_arrow(path: Path) -> datasets.Dataset:
    return datasets.Dataset.from_file(str(path))


def _load_parquet(path: Path) -> datasets.Dataset:
    """The library's own cache knows a file by its name and time, and so could serve an older content."""
    if pyarrow.parquet.read_metadata(path).num_rows == 0:
        return datasets.Dataset.from_dict({})
    # The mapping outlives the folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # The library takes a name for a pattern.
        link = Path(scratch, "rows.parquet")
        link.symlink_to(path)
        return datasets.Dataset.from_parquet(str(link), cache_dir=scratch, batch_size=_ROWS_PER_BATCH)


def _may_hold(column: str, key: str) -> bool:
    return key == column or key.startswith(f"{column}.")


def _holds_media(feature: object) -> bool:
    if isinstance(feature, dict):
        return any(map(_holds_media, feature.values()))
    return _holds_media(feature.feature) if hasattr(feature, "feature") else isinstance(feature, _MEDIA)


@contextmanager
def _blamed(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except RequestError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        raise bad_input(key, f"cannot read {name}: {' '.join(str(cause or error).split())}") from error
