"""What counts as a reward."""

import numbers
import reprlib
from decimal import Decimal

import numpy as np

from baton._task.functions import quotable
from baton._task.rewards.calls import Value

# The trainer receives rewards as float32.
LARGEST_REWARD = float(np.finfo(np.float32).max)


def value_of(returned: object) -> Value:
    if returned is None:
        return Value("none", cause="returned None")
    number = as_number(returned)
    if number is None:
        return mistake(returned, "which is not a number")
    if not abs(number) <= LARGEST_REWARD:
        return Value("not_finite", number, f"returned {number:g}, which is not finite as a float32")
    return Value("scored", number)


def mistake(returned: object, complaint: str) -> Value:
    return Value("error", cause=quotable(f"returned {reprlib.repr(returned)}, {complaint}"))


def as_number(value: object) -> float | None:
    # NumPy and torch scalars, and their arrays of one element.
    if hasattr(value, "item") and np.prod(getattr(value, "shape", 0)) == 1:
        value = value.item()
    if not isinstance(value, numbers.Real | Decimal):
        return None
    try:
        return float(value)
    except (OverflowError, ValueError):
        return float("inf")
