"""The user's reward function: importing it, and calling it under a time limit."""

import asyncio
import importlib.util
import inspect
import numbers
import reprlib
import signal
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from types import FrameType, ModuleType

import numpy as np

from baton._channel import RequestError
from baton._task.errors import bad_input, suggest
from baton._task.sample import Sample

_KEY = "reward.function"
# The trainer receives rewards as float32.
_LARGEST_REWARD = float(np.finfo(np.float32).max)
# The alarm repeats, since a bare `except:` in a retry loop swallows it.
_ALARM_INTERVAL_S = 0.1


class _TimeUp(BaseException):
    """Not an Exception, which a reward may well catch."""


class Reward:
    """Must be used from the main thread, where signals are delivered."""

    def __init__(self, function: str, timeout_s: float) -> None:
        file, _, name = function.rpartition(":")
        self._name = function
        self._file = Path(file)
        self._timeout_s = timeout_s
        self._function = _find_function(_import(self._file), name, self._file)
        # One loop for the whole job, so that clients and locks that the reward keeps stay usable.
        self._runner = asyncio.Runner()

    def score(self, sample: Sample) -> float:
        started = time.monotonic()
        try:
            with _time_limit(self._timeout_s):
                value = self._function(sample)
                if inspect.isawaitable(value):
                    value = self._runner.run(_wait_for(value))
        except _TimeUp as error:
            raise self._failure(sample, self._too_slow() + _place(error, self._file)) from error
        except BaseException as error:
            raise self._failure(sample, _describe(error, self._file)) from error
        # The reward may have caught the alarm and returned a default, or have taken over the timer.
        if time.monotonic() - started > self._timeout_s:
            raise self._failure(sample, self._too_slow())
        number = _as_number(value)
        if number is None:
            raise self._failure(sample, f"returned {reprlib.repr(value)}, which is not a finite number")
        return number

    def _too_slow(self) -> str:
        return f"ran past reward.timeout ({self._timeout_s:g}s)"

    def _failure(self, sample: Sample, cause: str) -> RequestError:
        return RequestError("failed", f"the reward {self._name}, on row {sample.row}, {cause}")


def _import(file: Path) -> ModuleType:
    # Under its own name the module is shared with neighbours that import it, but it must not replace another.
    taken = file.stem in sys.modules or file.stem in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"_baton_reward_{file.stem}" if taken else file.stem, file)
    if not file.is_file() or spec is None or spec.loader is None:
        advice = suggest(file.name, sorted(path.name for path in file.parent.glob("*.py")))
        raise bad_input(_KEY, f"{file.parent} has no Python file {file.name!r}; {advice}")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    sys.path.insert(0, str(file.parent))
    try:
        spec.loader.exec_module(module)
    except BaseException as error:
        raise bad_input(_KEY, f"importing {file} {_describe(error, file)}") from error
    return module


def _find_function(module: ModuleType, name: str, file: Path) -> Callable[[Sample], object]:
    function: Callable[[Sample], object] | None = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise bad_input(_KEY, f"{file} has no function {name!r}; {suggest(name, functions)}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise bad_input(
            _KEY, f"{file}:{name} cannot be called with one sample ({error}); write def {name}(sample)"
        ) from error
    except ValueError:
        pass  # A compiled function may have no signature to check.
    return function


async def _wait_for(value: Awaitable[object]) -> object:
    return await value


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def interrupt(_signal: int, _frame: FrameType | None) -> None:
        raise _TimeUp

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, _ALARM_INTERVAL_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _as_number(value: object) -> float | None:
    # NumPy and torch scalars, and their arrays of one element.
    if hasattr(value, "item") and np.prod(getattr(value, "shape", 0)) == 1:
        value = value.item()
    if not isinstance(value, numbers.Real | Decimal):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return number if abs(number) <= _LARGEST_REWARD else None


def _describe(error: BaseException, file: Path) -> str:
    if isinstance(error, SystemExit):
        return f"called sys.exit({error.code!r}){_place(error, file)}"
    return f"raised {type(error).__name__}{_place(error, file)}: {error}"


def _place(error: BaseException, file: Path) -> str:
    """The innermost line of the user's own code: the reward's file or one beside it."""
    if isinstance(error, SyntaxError) and Path(error.filename or "").parent == file.parent:
        return f" at {error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == file.parent]
    return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
