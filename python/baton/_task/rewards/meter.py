"""An event loop that knows which call it is working for, so that one slow call costs no other its time."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from typing import Any

from baton._task.rewards.calls import GRACE_S, MAX_CALLS_PER_PROCESS, Pulse

# Tasks inherit it from the call that made them.
_ACCOUNT: ContextVar["Account | None"] = ContextVar("account", default=None)


class Account:
    """A call's time: all since it began, but for the time that other calls have held the process."""

    def __init__(self, loop: "MeteredLoop", call: int, seconds: float) -> None:
        self.call = call
        self.threads: list[Future[Any]] = []
        self.context = copy_context()
        self.context.run(_ACCOUNT.set, self)
        self._loop = loop
        self._deadline = time.monotonic() - loop.held_s + seconds

    def seconds_left(self) -> float:
        return self._deadline + self._loop.held_s - time.monotonic()

    def expire(self) -> None:
        self._deadline = -math.inf

    def hold(self, work: Callable[..., Any], *arguments: Any) -> Any:
        self._loop.pulse.beat(self.call, self.seconds_left())
        began = time.monotonic()
        try:
            return work(*arguments)
        finally:
            held = time.monotonic() - began
            self._loop.held_s += held
            self._deadline -= held
            self._loop.pulse.beat()


class MeteredLoop(asyncio.SelectorEventLoop):
    def __init__(self, pulse: Pulse) -> None:
        super().__init__()
        self.pulse = pulse
        self.held_s = 0.0
        # With fewer threads, a call would spend its time in their queue.
        self.set_default_executor(_Threads(MAX_CALLS_PER_PROCESS))
        self._beat()

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        """Every step of every task passes through here."""
        if account := _ACCOUNT.get() if context is None else context.get(_ACCOUNT):
            return super().call_soon(account.hold, callback, *args, context=context)
        return super().call_soon(callback, *args, context=context)

    def _beat(self) -> None:
        self.pulse.beat()
        self.call_later(GRACE_S / 4, self._beat)


class _Threads(ThreadPoolExecutor):
    """Cancelling a call does not stop what it gave to `asyncio.to_thread`, so that is kept in view."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(fn, *args, **kwargs)
        if account := _ACCOUNT.get():
            account.threads = [*(thread for thread in account.threads if not thread.done()), future]
        return future
