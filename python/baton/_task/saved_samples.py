"""A step's or an evaluation's samples as JSONL, for people to read and for `baton.replay`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, json

from baton._channel import RequestError
from baton._durable import sync
from baton._messages import Finish, RewardOutcome, SaveSamples

if TYPE_CHECKING:
    from baton._task.task import Task


class SavedSample(Struct):
    """One line, with what people read first. docs/samples.md describes the fields."""

    step: int
    group: int
    id: int
    row: int
    reward: float | None
    outcome: RewardOutcome
    finish: Finish
    prompt: str
    response: str
    temperature: float
    samples_in_file: int
    prompt_tokens: list[int]
    response_tokens: list[int]
    versions: list[int]
    logprobs: list[float]


def save_samples(task: "Task", request: SaveSamples) -> None:
    file = Path(request.file)
    try:
        _write_whole(file, _lines(task, request))
    except OSError as error:
        raise RequestError("failed", f"cannot write {file}: {error.strerror}") from error


def _lines(task: "Task", request: SaveSamples) -> Iterator[SavedSample]:
    temperature = task.job["rollout"]["temperature"]
    if request.eval_set is not None:
        temperature = task.job["eval"]["temperature"] or temperature
    count = sum(len(group.samples) for group in request.groups)
    for index, group in enumerate(request.groups):
        prompt = task.decode(group.samples[0].prompt.tolist(), special=True)
        outcomes = group.scores.outcomes or ["scored"] * len(group.samples)
        for sample, reward, outcome in zip(group.samples, group.scores.rewards, outcomes, strict=True):
            response = sample.response.tolist()
            yield SavedSample(
                step=request.step,
                group=index,
                id=sample.id,
                row=sample.row,
                reward=reward if outcome == "scored" else None,
                outcome=outcome,
                finish=sample.finish,
                prompt=prompt,
                response=task.decode(response, special=True),
                temperature=temperature,
                samples_in_file=count,
                prompt_tokens=sample.prompt.tolist(),
                response_tokens=response,
                versions=sample.versions.tolist(),
                logprobs=sample.logprobs.tolist(),
            )


def _write_whole(file: Path, lines: Iterable[SavedSample]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.partial")
    try:
        with partial.open("wb") as stream:
            stream.writelines(json.encode(line) + b"\n" for line in lines)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
        sync(file.parent)
    finally:
        with suppress(OSError):
            partial.unlink()
