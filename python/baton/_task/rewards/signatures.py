"""What a function's parameters say about how it is called."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

VERL_NAMES = ("data_source", "solution_str", "ground_truth", "extra_info")
TRL_NAMES = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        # A decorator that names its own parameters may have changed them. One that names none passes them on.
        inner = inspect.unwrap(function, stop=lambda wrapper: bool(_named(wrapper)))
        named = _named(inner)
        self.names = [parameter.name for parameter in named]
        self.required = [parameter.name for parameter in named if parameter.default is Parameter.empty]
        self._takes_any = not named or any(one.kind is Parameter.VAR_KEYWORD for one in _all(inner))

    def takes(self, keyword: str) -> bool:
        return self._takes_any or keyword in self.names

    def select(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in keywords.items() if self.takes(name)}

    def style(self) -> str:
        # Any function of one sample is Baton's, whatever its optional parameters are called.
        telling = self.names if len(self.required) > 1 else self.names[:1]
        if self.names[:1] == ["args"] and self.names[1:2] in (["sample"], ["samples"]):
            telling = self.names
        if "solution_str" in telling or (telling[:1] == ["data_source"] and len(self.names) > 1):
            return "verl"
        if {"prompts", "completions", "completion_ids"} & set(telling):
            return "trl"
        if telling[1:2] == ["samples"]:
            return "slime_group"
        if telling[1:2] == ["sample"] or (len(telling) > 1 and telling[0] == "args"):
            return "slime"
        return "baton"


def _all(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        return []  # A compiled function may have no signature.


def _named(function: Callable[..., Any]) -> list[Parameter]:
    return [parameter for parameter in _all(function) if parameter.kind not in _VARIADIC]
