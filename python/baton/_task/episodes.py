"""Runs `rollout.function` for each sample, from one `take_turn` to the next."""

import asyncio
import inspect
import json
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from baton._channel import RequestError
from baton._messages import Finish, Sample, TakeTurn, TurnTaken
from baton._task.episode import Episode, Transcript, Turn
from baton._task.errors import bad_input
from baton._task.functions import Source, obstacle_to_call, quotable
from baton._task.task import Task

MAX_METADATA_BYTES = 1 << 20


class Episodes:
    def __init__(self, function: str) -> None:
        self._source = source = Source("rollout.function", function)
        self._function = source.load()
        advice = f"write async def {source.name}(episode)"
        if obstacle := obstacle_to_call(self._function, 1):
            raise source.uncallable("one episode", obstacle, advice)
        inner = inspect.unwrap(self._function, stop=inspect.iscoroutinefunction)
        if inspect.isfunction(inner) and not inspect.iscoroutinefunction(inner):
            raise bad_input(source.key, f"{function} is not a coroutine function; {advice}")
        self._runs: dict[int, _Run] = {}

    def take_turn(self, task: Task, request: TakeTurn) -> asyncio.Future[TurnTaken]:
        sample = request.sample
        if sample.finish == "unfinished":
            self.cancel([sample.id])
            run = self._runs[sample.id] = _Run(task, request, self._source, self._function)
        elif sample.id in self._runs and self._runs[sample.id].awaits_tokens:
            run = self._runs[sample.id]
            run.resume(sample)
        else:
            raise RequestError("refused", f"no episode awaits the tokens of sample {sample.id}")
        deadline = asyncio.get_running_loop().call_later(task.job["rollout"]["timeout"], run.time_out)
        run.reply.add_done_callback(lambda _: deadline.cancel())
        run.reply.add_done_callback(lambda _: self._forget_if_over(sample.id, run))
        return run.reply

    def cancel(self, ids: Iterable[int]) -> None:
        for sample_id in ids:
            if run := self._runs.pop(sample_id, None):
                run.cancel()

    def _forget_if_over(self, sample_id: int, run: "_Run") -> None:
        if run.is_over and self._runs.get(sample_id) is run:
            del self._runs[sample_id]


class _Run:
    """One call of the function. `reply` answers the latest request."""

    def __init__(self, task: Task, request: TakeTurn, source: Source, function: Callable[..., Any]) -> None:
        self.reply: asyncio.Future[TurnTaken] = asyncio.Future()
        self.is_over = False
        self._task = task
        self._source = source
        self._limit: int = task.job["rollout"]["max_new_tokens"]
        self._transcript = Transcript()
        self._episode = Episode(task, request.sample.row, request.eval_set, self._transcript, self._sample)
        self._turn: asyncio.Future[Turn] | None = None
        self._was_cut = False
        self._running = asyncio.create_task(self._run(function))

    @property
    def awaits_tokens(self) -> bool:
        return self._turn is not None

    def resume(self, sample: Sample) -> None:
        turn, self._turn, self.reply = self._turn, None, asyncio.Future()
        if turn is None or turn.done() or self._running.done():
            self._fail("did not wait for generate() to return")
            return
        tokens = sample.response[self._transcript.length :].tolist()
        self._transcript.length = len(sample.response)
        self._transcript.last_sampled = tokens[-1] if tokens else self._transcript.last_sampled
        self._was_cut = sample.finish == "length"
        self._transcript.has_stopped = not self._was_cut
        turn.set_result(Turn(self._task.decode(tokens), tuple(tokens), self._was_cut))

    def cancel(self) -> None:
        self.is_over = True
        self.reply.cancel()
        self._running.cancel()

    def time_out(self) -> None:
        if not self.reply.done():
            seconds = self._task.job["rollout"]["timeout"]
            self._fail(f"ran past rollout.timeout ({seconds:g}s) without calling generate() or returning")
            self._running.cancel()

    async def _run(self, function: Callable[..., Any]) -> None:
        try:
            returned = await function(self._episode)
        except BaseException as error:
            self._fail(self._source.describe(error))
            return
        if returned is not None:
            self._fail(f"returned {reprlib.repr(returned)}; put results in episode.metadata instead")
        else:
            room = self._room()
            self._finish("length" if room < 0 or (self._was_cut and room == 0) else "stop")

    async def _sample(self, max_new_tokens: int | None, stop_tokens: list[int] | None) -> Turn:
        if self._turn is not None and not self.is_over:
            raise RuntimeError("generate() was called before its last call had returned")
        if (room := self._room()) < 1:
            self._finish("length")
        if self.is_over:
            raise asyncio.CancelledError
        self._turn = asyncio.Future()
        wanted = None if max_new_tokens is None else min(max_new_tokens, room)
        self.reply.set_result(TurnTaken(self._take_appended(), "unfinished", wanted, stop_tokens))
        return await self._turn

    def _room(self) -> int:
        return self._limit - self._transcript.length - len(self._transcript.appended)

    def _take_appended(self) -> np.ndarray:
        transcript = self._transcript
        tokens, transcript.appended = transcript.appended[: self._limit - transcript.length], []
        transcript.length += len(tokens)
        transcript.messages = []
        return np.array(tokens, np.int32)

    def _finish(self, finish: Finish) -> None:
        try:
            note = json.dumps(dict(self._episode.metadata))
        except (TypeError, ValueError, RecursionError) as error:
            self._fail(f"left something in episode.metadata that is not JSON: {error}")
            return
        if len(note) > MAX_METADATA_BYTES:
            self._fail(f"left more than {MAX_METADATA_BYTES >> 20} MiB in episode.metadata")
        elif self._transcript.last_sampled is None and self._room() < 1:
            self._fail("filled rollout.max_new_tokens before the model's first turn")
        elif self._transcript.last_sampled is None:
            self._fail("returned without awaiting episode.generate()")
        elif not self.reply.done():
            self.is_over = True
            self.reply.set_result(TurnTaken(self._take_appended(), finish, note=note))

    def _fail(self, cause: str) -> None:
        if not self.reply.done():
            self.is_over = True
            message = f"the rollout function {self._source.text}, on row {self._episode.row}, {cause}"
            self.reply.set_exception(RequestError("failed", quotable(message)))
