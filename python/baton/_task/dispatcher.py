"""Keeps many of the coordinator's requests under way at once, and answers each when it is done."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from baton._channel import Channel, Request, RequestError, reply_for
from baton._messages import (
    CancelSamples,
    Error,
    Hello,
    Message,
    Ok,
    PhaseStarted,
    Prepare,
    SaveSamples,
    Score,
    TakeTurn,
)
from baton._task.episodes import Episodes
from baton._task.rewards.forks import ForkServer
from baton._task.rewards.pool import Pool
from baton._task.rewards.scoring import Scorer
from baton._task.service import Service

_NOTICE_INTERVAL_S = 1.0


class Dispatcher:
    def __init__(self, endpoint: str, forks: ForkServer) -> None:
        self._channel = Channel(endpoint, self._handle)
        self._forks = forks
        self._service = Service()
        self._pool: Pool | None = None
        self._scorer: Scorer | None = None
        self._episodes: Episodes | None = None
        # With the samples whose cancellation ends each.
        self._under_way: dict[asyncio.Future[Any], Sequence[int]] = {}
        self._next_notice = 0.0
        # Its own thread, since tools may fill the loop's.
        self._writer = ThreadPoolExecutor(1)

    async def serve(self) -> Error:
        """Returns only if the coordinator refuses this process."""
        reply = self._channel.call(Hello("task", 0))
        if isinstance(reply, Error):
            return reply
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._channel.poll)
        self._channel.poll()
        never: asyncio.Future[Error] = asyncio.Future()
        return await never

    def _handle(self, request: Request) -> Message | None:
        match request.body:
            case Prepare(job):
                self._begin(request, self._prepare(request, job))
            case Score(samples) as score:
                if self._scorer is None:
                    raise RequestError("refused", "the task has no reward prepared")
                self._begin(request, self._scorer.score(score), [sample.id for sample in samples])
            case TakeTurn() as turn:
                if self._episodes is None:
                    raise RequestError("refused", "the task has no rollout function prepared")
                self._begin(request, self._episodes.take_turn(self._service.task, turn))
            case SaveSamples():
                saving = self._writer.submit(self._service.handle, request)
                self._begin(request, asyncio.wrap_future(saving))
            case CancelSamples(ids):
                self._cancel(set(ids))
                return Ok()
            case _:
                return self._service.handle(request)
        return None

    async def _prepare(self, request: Request, job: dict[str, Any]) -> Message:
        if job.get("served"):
            return self._service.handle(request)
        # The user's functions come first, since the rest may download a model.
        if self._pool:
            self._pool.close()
        pool = self._pool = Pool(self._forks, job, self._show_progress)
        functions = await pool.start()
        episodes = Episodes(job["rollout"]["function"]) if job["rollout"]["function"] else None
        prepared = self._service.handle(request)
        self._scorer, self._episodes = Scorer(self._service.task, pool, functions), episodes
        return prepared

    def _show_progress(self) -> None:
        """Renews the coordinator's deadline, since many calls may end before any group is answered."""
        if (now := time.monotonic()) >= self._next_notice:
            self._next_notice = now + _NOTICE_INTERVAL_S
            self._channel.notify(PhaseStarted(0, "score"))
            asyncio.get_running_loop().call_soon(self._channel.poll)

    def _cancel(self, ids: set[int]) -> None:
        for work, samples in self._under_way.items():
            if not ids.isdisjoint(samples):
                work.cancel()
        if self._episodes:
            self._episodes.cancel(ids)

    def _begin(self, request: Request, answer: Awaitable[Message], samples: Sequence[int] = ()) -> None:
        work = asyncio.ensure_future(answer)
        self._under_way[work] = samples
        work.add_done_callback(lambda _: self._answer(request.id, work))

    def _answer(self, request_id: int, work: asyncio.Future[Message]) -> None:
        del self._under_way[work]
        try:
            reply = work.result()
        except asyncio.CancelledError:
            reply = Error("failed", "the request was cancelled")
        except Exception as error:
            reply = reply_for(error, f"request {request_id}")
        self._channel.reply(request_id, reply)
        self._channel.poll()
