"""Hands calls to the rewards' processes, and replaces a process that a call has stalled or ended."""

import asyncio
import itertools
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from baton._channel import RequestError
from baton._task.errors import bad_input
from baton._task.rewards.calls import (
    GRACE_S,
    LENGTH,
    MAX_CALLS_PER_PROCESS,
    REPORTS,
    Call,
    Cancel,
    Done,
    Function,
    Group,
    Load,
    Loaded,
    Order,
    Pulse,
    Refused,
    Stuck,
    Value,
    Waiting,
    frame,
)
from baton._task.rewards.forks import ForkServer
from baton._task.rewards.styles import reward_sources

_TICK_S = 0.1


@dataclass(eq=False)
class _Work:
    call: Call
    done: asyncio.Future[Done] = field(default_factory=asyncio.Future)
    is_waiting: bool = False
    is_suspect: bool = False
    """It was under way when a process was lost for no known call, and so gets the next one to itself."""


@dataclass(eq=False)
class _Member:
    pid: int
    pulse: Pulse
    writer: asyncio.StreamWriter
    is_loaded: bool = False
    concurrency: int = 1
    work: dict[int, _Work] = field(default_factory=dict)
    reading: tuple[int, int, float] | None = None
    stalled_s: float = 0.0

    def send(self, order: Order) -> None:
        if not self.writer.is_closing():
            self.writer.write(frame(order))

    def holder(self) -> _Work | None:
        return self.work.get(self.pulse.read()[1])

    def is_overdue(self, elapsed_s: float) -> bool:
        reading = self.pulse.read()
        self.stalled_s = self.stalled_s + elapsed_s if reading == self.reading and self.work else 0.0
        self.reading = reading
        _, call, seconds_left = reading
        if holder := self.work.get(call):
            is_unwanted = holder.done.cancelled() or seconds_left <= 0
            return self.stalled_s > (GRACE_S if is_unwanted else seconds_left)
        return self.stalled_s > GRACE_S + max((work.call.seconds for work in self.work.values()), default=0)


class Pool:
    def __init__(self, forks: ForkServer, job: dict[str, Any], on_call_ended: Callable[[], None]) -> None:
        self._forks = forks
        self._on_call_ended = on_call_ended
        self._job = job
        self._size: int = job["reward"]["processes"]
        self._ids = itertools.count(Pulse.NOBODY + 1)
        self._queue: deque[_Work] = deque()
        self._members: list[_Member] = []
        self._lives: set[asyncio.Task[None]] = set()
        self._started: asyncio.Future[list[Function]] = asyncio.Future()
        self._failure: RequestError | None = None
        self._ticker: asyncio.TimerHandle | None = None

    async def start(self) -> list[Function]:
        """Returns once every process has imported the functions."""
        self._fill()
        return await self._started

    def submit(
        self, function: int, seconds: float, group: Group, rewards: list[float | None] | None = None
    ) -> asyncio.Future[Done]:
        """Cancelling the future ends the call. A filter's, with `rewards`, goes first, as it ends a group."""
        if self._failure:
            raise self._failure
        work = _Work(Call(next(self._ids), function, seconds, group, rewards or []))
        work.done.add_done_callback(lambda _: self._withdraw(work) if work.done.cancelled() else None)
        if rewards is None:
            self._queue.append(work)
        else:
            self._queue.appendleft(work)
        self._fill()
        self._dispatch()
        return work.done

    def close(self) -> None:
        self._fail(RequestError("refused", "the task was prepared anew"))

    def _withdraw(self, work: _Work) -> None:
        for member in self._members:
            if work.call.id in member.work:
                member.send(Cancel(work.call.id))

    def _dispatch(self) -> None:
        while self._queue:
            work = self._queue[0]
            if not work.done.done():
                able = [member for member in self._members if self._can_take(member, work)]
                if not able:
                    break
                member = min(able, key=lambda member: len(member.work))
                member.work[work.call.id] = work
                member.send(work.call)
            self._queue.popleft()
        if self._ticker is None and any(member.work for member in self._members):
            self._ticker = asyncio.get_running_loop().call_later(_TICK_S, self._tick, time.monotonic())

    def _can_take(self, member: _Member, work: _Work) -> bool:
        if not member.work:
            return member.is_loaded
        latest = next(reversed(member.work.values()))
        if work.is_suspect or latest.is_suspect or len(member.work) == MAX_CALLS_PER_PROCESS:
            return False
        # A call must not queue behind a slow one while another process might come free.
        return (latest.is_waiting and len(member.work) < member.concurrency) or self._size == 1

    def _tick(self, since: float) -> None:
        self._ticker = None
        # A pause of the task process is no reward's fault.
        elapsed_s = min(time.monotonic() - since, 2 * _TICK_S)
        for member in [member for member in self._members if member.is_overdue(elapsed_s)]:
            self._replace(member, member.holder(), timed_out=True)
        self._dispatch()

    def _fill(self) -> None:
        while len(self._lives) < self._size and not self._failure:
            life = asyncio.create_task(self._live())
            self._lives.add(life)

    async def _live(self) -> None:
        """Runs one process after another, until one ends with nothing to do."""
        try:
            while not self._failure:
                reader, member = await self._launch()
                was_busy = await self._listen(reader, member)
                if not was_busy and not self._queue:
                    break
        except OSError as error:
            self._fail(bad_input("reward.processes", f"cannot start a process for the rewards: {error}"))
        except Exception as error:
            # Nobody awaits this task, so the job would wait out its deadline in silence.
            self._fail(RequestError("failed", f"the rewards' pool failed: {type(error).__name__}: {error}"))
        self._lives = {life for life in self._lives if life is not asyncio.current_task()}

    async def _launch(self) -> tuple[asyncio.StreamReader, _Member]:
        ours, theirs = socket.socketpair()
        # It has no name. conda-forge builds Python without os.memfd_create.
        with theirs, tempfile.TemporaryFile(dir="/dev/shm") as memory:
            memory.truncate(Pulse.BYTES)
            pulse = Pulse(memory.fileno())
            pid = self._forks.start([theirs.fileno(), memory.fileno()])
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        member = _Member(pid, pulse, writer)
        self._members.append(member)
        member.send(Load(self._job))
        if self._failure:
            self._end(member)
        return reader, member

    async def _listen(self, reader: asyncio.StreamReader, member: _Member) -> bool:
        """Whether the process was lost to a call."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                [length] = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                report = REPORTS.decode(await reader.readexactly(length))
                if member not in self._members:
                    break
                match report:
                    case Loaded(functions, concurrency):
                        member.is_loaded, member.concurrency = True, concurrency
                        loaded = sum(other.is_loaded for other in self._members)
                        if loaded == self._size and not self._started.done():
                            self._started.set_result(functions)
                    case Refused(error):
                        self._fail(RequestError(error.code, error.message, error.key))
                    case Waiting(call):
                        member.work[call].is_waiting = True
                    case Done(call):
                        _settle(member.work.pop(call), report)
                        self._on_call_ended()
                    case Stuck(call):
                        self._replace(member, member.work[call], timed_out=True)
                self._dispatch()
        if member in self._members:
            self._replace(member, member.holder(), timed_out=False)
            self._dispatch()
        return bool(member.work) or not self._started.done()

    def _replace(self, member: _Member, culprit: _Work | None, timed_out: bool) -> None:
        ending = self._end(member)
        if not member.is_loaded:
            source = reward_sources(self._job)[0]
            self._fail(bad_input(source.key, f"the process that was importing {source.file} {ending}"))
        lost = list(member.work.values())
        suspects = [culprit] if culprit else [work for work in lost if work.is_waiting] or lost[:1]
        for work in suspects:
            self._on_call_ended()
            if culprit or work.is_suspect:
                crash = Value("error", cause=f"ended its process, which {ending}")
                _settle(work, Done(work.call.id, [Value("timeout") if timed_out else crash]))
            work.is_suspect = True
        for work in reversed(lost):
            work.is_waiting = False
            self._queue.appendleft(work)

    def _end(self, member: _Member) -> str:
        self._members.remove(member)
        member.writer.transport.abort()
        return self._forks.end(member.pid)

    def _fail(self, error: RequestError) -> None:
        if self._started.done() and error.reply.code == "bad_input":
            error = RequestError("failed", f"a process for the rewards could not be replaced: {error}")
        self._failure = self._failure or error
        for member in list(self._members):
            self._end(member)
            self._queue.extend(member.work.values())
        futures: list[asyncio.Future[Any]] = [self._started, *(work.done for work in self._queue)]
        for future in futures:
            if not future.done():
                future.set_exception(self._failure)
        self._queue.clear()


def _settle(work: _Work, done: Done) -> None:
    if not work.done.done():
        work.done.set_result(done)
