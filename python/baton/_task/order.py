"""The order in which rows are served: an endless stream of epochs, each with every row once."""

import functools

import numpy as np
from numpy.typing import NDArray


def row_at(position: int, rows: int, seed: int, shuffle: bool) -> int:
    epoch, offset = divmod(position, rows)
    return int(_permutation(rows, seed, epoch)[offset]) if shuffle else offset


@functools.lru_cache(maxsize=2)
def _permutation(rows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    return np.random.RandomState(np.random.MT19937([seed, epoch])).permutation(rows)
