"""From each function's values to a group's scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from baton._task.functions import Source
from baton._task.rewards.calls import Function, Value
from baton._task.rewards.values import LARGEST_REWARD


@dataclass(frozen=True)
class Term:
    """What one function made of a group."""

    function: Function
    weight: float
    values: list[Value]
    extras: list[tuple[str, float]]


def total(terms: Sequence[Term], sample: int) -> tuple[Value, Function]:
    """The weighted sum, or else the reason and the function that gave it."""
    applying = [term for term in terms if not _abstains(term, term.values[sample])]
    for term in applying or terms:
        if term.values[sample].outcome != "scored":
            return term.values[sample], term.function
    number = sum(term.weight * term.values[sample].number for term in applying)
    if abs(number) > LARGEST_REWARD:
        cause = f"gave a weighted sum of {number:g}, which is not finite as a float32"
        return Value("not_finite", cause=cause), applying[0].function
    return Value("scored", number), applying[0].function


def means(terms: Sequence[Term]) -> dict[str, float | None]:
    numbers: defaultdict[str, list[float]] = defaultdict(list)
    for term, name in zip(terms, _names(terms), strict=True):
        if len(terms) > 1:
            numbers[name] += [value.number for value in term.values if value.outcome == "scored"]
        for key, number in term.extras:
            numbers[f"{name}/{key}" if len(terms) > 1 else key].append(number)
    return {key: sum(one / len(some) for one in some) for key, some in numbers.items() if some}


def _abstains(term: Term, value: Value) -> bool:
    """TRL takes None, and NaN with it, to mean that the function does not apply."""
    return term.function.style == "trl" and (value.outcome == "none" or math.isnan(value.number))


def _names(terms: Sequence[Term]) -> list[str]:
    names = [Source(term.function.key, term.function.text).name for term in terms]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}.{index}" for index, name in enumerate(names)]
