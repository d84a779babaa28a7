"""One process of the pool. It begins calls in the order of their arrival, and awaits many at once."""

import asyncio
import inspect
import os
import socket
from collections.abc import Awaitable, Sequence
from contextlib import suppress

import numpy as np
import torch

from baton._channel import RequestError
from baton._task.rewards.calls import (
    GRACE_S,
    LENGTH,
    ORDERS,
    Call,
    Cancel,
    Done,
    Load,
    Loaded,
    Pulse,
    Refused,
    Report,
    Stuck,
    Value,
    Waiting,
    frame,
)
from baton._task.rewards.meter import Account, MeteredLoop
from baton._task.rewards.styles import Extras, Style, concurrency_for, load_functions

_CHUNK_BYTES = 256 << 10


def main(connection: int, pulse: int) -> None:
    # Forks would otherwise all draw the same numbers.
    np.random.seed()
    torch.default_generator.seed()
    # The pool learns of this process's end from the socket, which a reward's own forks must not hold open.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, connection, inheritable=False))
    _Process(socket.socket(fileno=connection), Pulse(pulse)).run()


class _Process:
    def __init__(self, connection: socket.socket, pulse: Pulse) -> None:
        self._connection = connection
        self._received = bytearray()
        # One loop for the process's life, so that clients and locks that a reward keeps stay usable.
        self._loop = MeteredLoop(pulse)
        self._loop.add_reader(connection, self._receive)
        self._functions: Sequence[Style] = []
        self._concurrency = 1
        self._load: Load | None = None
        self._queued: dict[int, Call] = {}
        self._awaited: dict[int, tuple[Account, asyncio.Task[None]]] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}

    def run(self) -> None:
        """The user's code is entered from outside the loop, since it may well call `asyncio.run`."""
        while True:
            self._leave_loop_if_due()
            # These leave the loop when a reward's own task raises them, and reach whoever awaits it too.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
            if load := self._load:
                self._load = None
                self._send(self._loaded(load))
            elif self._can_begin():
                self._begin(self._queued.pop(next(iter(self._queued))))

    def _can_begin(self) -> bool:
        return bool(self._queued) and len(self._awaited) < self._concurrency

    def _leave_loop_if_due(self) -> None:
        if self._load or self._can_begin():
            self._loop.stop()

    def _loaded(self, load: Load) -> Report:
        try:
            self._functions = load_functions(load.job)
        except RequestError as error:
            return Refused(error.reply)
        self._concurrency = concurrency_for(load.job, self._functions)
        return Loaded([function.summary() for function in self._functions], self._concurrency)

    def _receive(self) -> None:
        if not (chunk := self._connection.recv(_CHUNK_BYTES)):
            os._exit(0)
        self._received += chunk
        while len(self._received) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            match ORDERS.decode(self._received[LENGTH.size : end]):
                case Load() as load:
                    self._load = load
                case Call() as call:
                    self._queued[call.id] = call
                case Cancel(call_id):
                    self._cancel(call_id)
            del self._received[:end]
        self._leave_loop_if_due()

    def _send(self, report: Report) -> None:
        self._connection.sendall(frame(report))

    def _begin(self, call: Call) -> None:
        function, extras = self._functions[call.function], Extras()
        account = Account(self._loop, call.id, call.seconds)
        try:
            returned = account.hold(function.invoke, call, extras)
            if inspect.isawaitable(returned):
                self._await(call, account, returned, extras)
                return
            values = function.read(returned, call, extras)
        except BaseException as error:
            values = [Value("error", cause=function.source.describe(error))]
        self._answer(account, values, extras)

    def _await(self, call: Call, account: Account, awaitable: Awaitable[object], extras: Extras) -> None:
        function = self._functions[call.function]

        async def wait() -> None:
            try:
                values = function.read(await awaitable, call, extras)
            except BaseException as error:
                values = [Value("error", cause=function.source.describe(error))]
            if account.seconds_left() > 0 or not any(thread.running() for thread in account.threads):
                self._answer(account, values, extras)

        self._awaited[call.id] = account, self._loop.create_task(wait(), context=account.context)
        self._loop.call_soon(self._after_first_step, call.id)

    def _after_first_step(self, call_id: int) -> None:
        if call_id in self._awaited:
            self._send(Waiting(call_id))
            self._watch(call_id)

    def _watch(self, call_id: int) -> None:
        account, task = self._awaited[call_id]
        if (left := account.seconds_left()) > 0:
            self._timers[call_id] = self._loop.call_later(left, self._watch, call_id)
        else:
            task.cancel()
            self._timers[call_id] = self._loop.call_later(GRACE_S, self._after_grace, call_id)

    def _after_grace(self, call_id: int) -> None:
        account, task = self._awaited[call_id]
        if task.done() and not any(thread.running() for thread in account.threads):
            self._answer(account, [], Extras())
        else:
            self._send(Stuck(call_id))

    def _cancel(self, call_id: int) -> None:
        if self._queued.pop(call_id, None):
            self._send(Done(call_id, []))
        elif call_id in self._awaited:
            self._awaited[call_id][0].expire()
            if timer := self._timers.get(call_id):
                timer.cancel()
                self._watch(call_id)

    def _answer(self, account: Account, values: list[Value], extras: Extras) -> None:
        self._awaited.pop(account.call, None)
        if timer := self._timers.pop(account.call, None):
            timer.cancel()
        # A function may have caught its cancellation and returned a default.
        if account.seconds_left() <= 0:
            self._send(Done(account.call, [Value("timeout")]))
        else:
            self._send(Done(account.call, values, extras.numbers))
        self._leave_loop_if_due()
