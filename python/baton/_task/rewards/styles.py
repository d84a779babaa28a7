"""How each framework calls a reward function, and reads what it returns."""

import json
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from types import SimpleNamespace
from typing import Any, ClassVar

from baton._task.errors import bad_input
from baton._task.functions import Source, obstacle_to_call, quotable
from baton._task.rewards import examples, slime
from baton._task.rewards.calls import MAX_CALLS_PER_PROCESS, Call, Function, Group, Response, Value
from baton._task.rewards.signatures import TRL_NAMES, VERL_NAMES, Parameters
from baton._task.rewards.values import as_number, mistake, value_of
from baton._task.sample import Sample

EQUAL_REWARDS = "equal_rewards"


class Extras:
    """The numbers that a function gives beside its reward. Other values have no mean, and are left out."""

    def __init__(self) -> None:
        self.numbers: list[tuple[str, float]] = []

    def add(self, name: object, value: object) -> None:
        if (number := as_number(value)) is not None and math.isfinite(number):
            self.numbers.append((quotable(str(name)), number))

    def add_column(self, column: object, values: Iterable[object]) -> None:
        for value in values:
            self.add(column, value)


class Style(ABC):
    name: ClassVar[str]

    def __init__(self, source: Source, function: Callable[..., Any], job: Mapping[str, Any]) -> None:
        self.source = source
        self._function = function
        self._job = job
        self._options: dict[str, Any] = job["reward"]["options"] or {}
        self._parameters = Parameters(function)

    @abstractmethod
    def check(self) -> None:
        """Refuses a function that cannot be called in this style."""

    @abstractmethod
    def invoke(self, call: Call, extras: Extras) -> object: ...

    def read(self, returned: object, call: Call, extras: Extras) -> list[Value]:
        return [self._value(returned, extras)]

    def takes_option(self, name: str) -> bool:
        return False

    def summary(self) -> Function:
        return Function(self.source.key, self.source.text, self.name, self._needed_columns())

    def _needed_columns(self) -> list[str]:
        return []

    def _reward_key(self) -> tuple[str, str]:
        """Of a dict that the function returns, with what to say if it is missing."""
        return "score", ""

    def _value(self, returned: object, extras: Extras) -> Value:
        if not isinstance(returned, Mapping):
            return value_of(returned)
        key, advice = self._reward_key()
        if key not in returned:
            return mistake(returned, f"which has no {key!r}{advice}")
        for name, extra in returned.items():
            if name != key:
                extras.add(name, extra)
        return value_of(returned[key])

    def _values(self, returned: Any, call: Call, extras: Extras) -> list[Value]:
        count = len(call.group.responses)
        is_list = isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Mapping)
        if not is_list or len(returned := list(returned)) != count:
            return [mistake(returned, f"and not a list of {count} rewards")]
        return [self._value(one, extras) for one in returned]

    def _require_positional(self, arguments: str, *names: str, advice: str = "") -> None:
        if obstacle := obstacle_to_call(self._function, len(names)):
            model = f"write def {self.source.name}({', '.join(names)}){advice}"
            raise self.source.uncallable(arguments, obstacle, model)


class _Baton(Style):
    name = "baton"

    def check(self) -> None:
        self._require_positional("one sample", "sample", advice=", or set reward.style")

    def invoke(self, call: Call, extras: Extras) -> object:
        return self._function(_sample(call.group, call.group.responses[0]))


class _Slime(Style):
    name = "slime"

    def check(self) -> None:
        self._require_positional("slime's two arguments", "args", "sample")
        self._args = slime.arguments_for(self._job)

    def invoke(self, call: Call, extras: Extras) -> object:
        return self._function(self._args, self._samples(call)[0])

    def takes_option(self, name: str) -> bool:
        return True

    def _samples(self, call: Call) -> list[Any]:
        return [slime.sample_for(call.group, response, self._args) for response in call.group.responses]

    def _reward_key(self) -> tuple[str, str]:
        return self._args.reward_key or "score", "; name the reward's key in reward.options.reward_key"


class _SlimeGroup(_Slime):
    name = "slime_group"

    def invoke(self, call: Call, extras: Extras) -> object:
        return self._function(self._args, self._samples(call))

    def read(self, returned: object, call: Call, extras: Extras) -> list[Value]:
        return self._values(returned, call, extras)


class _Verl(Style):
    name = "verl"

    def check(self) -> None:
        if unknown := [
            name for name in self._parameters.required if name not in (*VERL_NAMES, *self._options)
        ]:
            reason = f"it also needs {unknown[0]!r}"
            raise self.source.uncallable("verl's arguments", reason, "give that in reward.options")

    def invoke(self, call: Call, extras: Extras) -> object:
        [response] = call.group.responses
        example = examples.unpack(call.group.example)
        # verl counts the prompt as a turn, and each stretch from the model or from a tool.
        turns = 1 + len(list(groupby(response.sampled or [True])))
        extra_info = example.columns.get("extra_info") or {}
        if isinstance(extra_info, dict):
            extra_info |= {"num_turns": turns, "rollout_reward_scores": {}} | json.loads(response.metadata)
        truth = example.label
        if truth is None:
            truth = (example.columns.get("reward_model") or {}).get("ground_truth")
        given = (example.columns.get("data_source"), response.text, truth, extra_info)
        keywords = dict(zip(VERL_NAMES, given, strict=True))
        return self._function(**self._parameters.select(keywords | self._options))

    def takes_option(self, name: str) -> bool:
        return self._parameters.takes(name)


class _Trl(Style):
    name = "trl"

    def check(self) -> None:
        """Any other parameter is a column, which only the data can tell."""

    def invoke(self, call: Call, extras: Extras) -> object:
        responses = call.group.responses
        rows = [examples.unpack(call.group.example) for _ in responses]
        # A row that lacks a column has None there, as in a table.
        names = {*self._needed_columns()} | (rows[0].columns.keys() - {"prompt", "completion"})
        is_chat = not isinstance(rows[0].prompt, str)
        keywords = {name: [row.columns.get(name) for row in rows] for name in sorted(names)} | {
            "prompts": [row.prompt for row in rows],
            "completions": [
                [{"role": "assistant", "content": one.text}] if is_chat else one.text for one in responses
            ],
            "completion_ids": [one.tokens for one in responses],
            "trainer_state": SimpleNamespace(
                global_step=call.group.version, max_steps=self._job["schedule"]["steps"]
            ),
            "log_metric": extras.add,
            "log_extra": extras.add_column,
        }
        return self._function(**self._parameters.select(keywords | self._options))

    def read(self, returned: object, call: Call, extras: Extras) -> list[Value]:
        return self._values(returned, call, extras)

    def takes_option(self, name: str) -> bool:
        return self._parameters.takes(name)

    def _needed_columns(self) -> list[str]:
        return [name for name in self._parameters.required if name not in (*TRL_NAMES, *self._options)]


class _Filter(Style):
    name = "baton"

    def check(self) -> None:
        self._require_positional("a group", "samples", "rewards")

    def invoke(self, call: Call, extras: Extras) -> object:
        return self._function([_sample(call.group, one) for one in call.group.responses], call.rewards)

    def read(self, returned: object, call: Call, extras: Extras) -> list[Value]:
        return [_verdict(returned)]


class _SlimeFilter(_Slime):
    def invoke(self, call: Call, extras: Extras) -> object:
        scored = [pair for pair in zip(self._samples(call), call.rewards, strict=True) if pair[1] is not None]
        for sample, reward in scored:
            sample.reward = {self._args.reward_key: reward} if self._args.reward_key else reward
        return self._function(self._args, [sample for sample, _ in scored])

    def read(self, returned: object, call: Call, extras: Extras) -> list[Value]:
        return [_verdict(getattr(returned, "keep", returned))]


_STYLES: dict[str, type[Style]] = {style.name: style for style in (_Baton, _Slime, _SlimeGroup, _Verl, _Trl)}


def reward_sources(job: Mapping[str, Any]) -> list[Source]:
    listed = enumerate(job["reward"]["functions"] or [])
    sources = [Source(f"reward.functions[{index}].function", one["function"]) for index, one in listed]
    return sources or [Source("reward.function", job["reward"]["function"])]


def load_functions(job: Mapping[str, Any]) -> list[Style]:
    """The reward functions, and after them the filter if it is the user's."""
    sys.meta_path.append(slime.TypesFinder())
    loaded: list[Style] = []
    for source in reward_sources(job):
        function, name = source.load(), job["reward"]["style"]
        loaded.append(
            _STYLES[Parameters(function).style() if name == "auto" else name](source, function, job)
        )
    if job["rollout"]["filter"] not in (None, EQUAL_REWARDS):
        source = Source("rollout.filter", job["rollout"]["filter"])
        is_slime = Parameters(function := source.load()).style().startswith("slime")
        loaded.append((_SlimeFilter if is_slime else _Filter)(source, function, job))
    for style in loaded:
        style.check()
    for option in job["reward"]["options"] or {}:
        if not any(style.takes_option(option) for style in loaded):
            raise bad_input(
                "reward.options",
                f"no function takes {option!r}; options go to functions in slime's, verl's or TRL's style",
            )
    return loaded


def concurrency_for(job: Mapping[str, Any], functions: Iterable[Style]) -> int:
    """A function in Baton's style may rely on scoring one sample at a time, as with a scratch file."""
    overlaps = job["schedule"]["max_staleness"] or job["rollout"]["oversample"]
    is_serial = not overlaps and any(isinstance(function, _Baton) for function in functions)
    return int(job["reward"]["concurrency"] or (1 if is_serial else MAX_CALLS_PER_PROCESS))


def _sample(group: Group, response: Response) -> Sample:
    example = examples.unpack(group.example)
    return Sample(
        prompt=example.prompt,
        response=response.text,
        label=example.label,
        columns=example.columns,
        row=group.row,
        response_tokens=tuple(response.tokens),
        truncated=response.truncated,
        metadata=json.loads(response.metadata),
    )


def _verdict(returned: object) -> Value:
    number = as_number(returned)
    return Value("scored", number) if number in (0, 1) else mistake(returned, "and not True or False")
