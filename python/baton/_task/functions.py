"""A user's `FILE.py:NAME`: importing it, and saying where it failed."""

import functools
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from baton._channel import RequestError
from baton._task.errors import bad_input, suggest

_LONGEST_QUOTE = 2000


@dataclass(frozen=True)
class Source:
    key: str
    """The job key that names the function."""
    text: str

    @property
    def file(self) -> Path:
        return Path(self.text.rpartition(":")[0])

    @property
    def name(self) -> str:
        return self.text.rpartition(":")[2]

    def load(self) -> Callable[..., Any]:
        if not self.file.is_file() or self.file.suffix not in (".py", ".pyc", ".so"):
            advice = suggest(self.file.name, sorted(path.name for path in self.file.parent.glob("*.py")))
            raise bad_input(self.key, f"{self.file.parent} has no Python file {self.file.name!r}; {advice}")
        try:
            module = _import(self.file)
        except BaseException as error:
            raise bad_input(self.key, f"importing {self.file} {self.describe(error)}") from error
        function: Callable[..., Any] | None = getattr(module, self.name, None)
        if not callable(function):
            functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
            advice = suggest(self.name, functions)
            raise bad_input(self.key, f"{self.file} has no function {self.name!r}; {advice}")
        return function

    def uncallable(self, arguments: str, reason: object, advice: str) -> RequestError:
        return bad_input(self.key, f"{self.text} cannot be called with {arguments} ({reason}); {advice}")

    def describe(self, error: BaseException) -> str:
        if isinstance(error, SystemExit):
            return quotable(f"called sys.exit({error.code!r}){self._place(error)}")
        return quotable(f"raised {type(error).__name__}{self._place(error)}: {error}")

    def _place(self, error: BaseException) -> str:
        """The innermost line of the user's own code: the function's file or one beside it."""
        if isinstance(error, SyntaxError) and Path(error.filename or "").parent == self.file.parent:
            return f" at {error.filename}:{error.lineno}"
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).parent == self.file.parent]
        return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""


def quotable(text: str) -> str:
    """Short, and without the lone surrogates that no message can carry."""
    return text[:_LONGEST_QUOTE].encode(errors="backslashreplace").decode()


def obstacle_to_call(function: Callable[..., Any], positional: int) -> TypeError | None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * positional)
    except TypeError as error:
        return error
    except ValueError:
        pass  # A compiled function may have no signature to check.
    return None


@functools.cache
def _import(file: Path) -> ModuleType:
    # Under its own name the module is shared with neighbours that import it, but it must not replace another.
    namesake = sys.modules.get(file.stem)
    if namesake and getattr(namesake, "__file__", None) == str(file):
        return namesake
    taken = namesake is not None or file.stem in sys.stdlib_module_names
    name = f"_baton_{len(sys.modules)}_{file.stem}" if taken else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("this is not a Python module")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    sys.path.insert(0, str(file.parent))
    spec.loader.exec_module(module)
    return module
