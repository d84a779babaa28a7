"""Files that outlast a crash of the machine, and folders that are never seen half written."""

import ctypes
import os
import shutil
from pathlib import Path

_CURRENT_FOLDER = -100
_RENAME_EXCHANGE = 2


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_folder(source: Path, target: Path) -> None:
    """Where the file system cannot swap two folders, as NFS cannot, `target` is absent for a moment."""
    for path in (*source.rglob("*"), source):
        sync(path)
    aside = target.with_name(f"{target.name}.replaced")
    _remove(aside)
    if not os.path.lexists(target):
        source.rename(target)
    elif not _swap(source, target):
        target.rename(aside)
        source.rename(target)
    sync(target.parent)
    _remove(source)
    _remove(aside)


def _swap(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    places = _CURRENT_FOLDER, bytes(one), _CURRENT_FOLDER, bytes(other)
    return rename is not None and rename(*places, _RENAME_EXCHANGE) == 0


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
