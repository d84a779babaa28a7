"""Samples while they grow, and the requests that they came in."""

import numpy as np
from msgspec.structs import replace

from baton._engine.sampling import Draw, uniform_for
from baton._keys import content_key
from baton._messages import NOT_SAMPLED, Finish, Generate, Sample, Samples, Sampling


class Rollout:
    def __init__(self, sample: Sample, sampling: Sampling, came_alone: bool) -> None:
        self.came_alone = came_alone
        self._sample = sample
        self._sampling = sampling
        self._response: list[int] = sample.response.tolist()
        self._logprobs: list[float] = sample.logprobs.tolist()
        self._versions: list[int] = sample.versions.tolist()
        self.finish = self._find_finish()

    @property
    def has_begun(self) -> bool:
        return bool(self._response)

    @property
    def last_token(self) -> int:
        return self._response[-1]

    def context(self) -> tuple[int, ...]:
        return (*self._sample.prompt.tolist(), *self._response)

    def key(self) -> int:
        return content_key([self._sample.seed, len(self._response), self.context(), self._sampling])

    def next_draw(self) -> Draw:
        uniform = uniform_for(self._sample.seed, len(self._response))
        return Draw(self._sampling.temperature, self._sampling.top_p, uniform)

    def append(self, token: int, logprob: float, version: int) -> None:
        self._response.append(token)
        self._logprobs.append(logprob)
        self._versions.append(version)
        self.finish = self._find_finish()

    def result(self) -> Sample:
        return replace(
            self._sample,
            response=np.array(self._response, np.int32),
            logprobs=np.array(self._logprobs, np.float32),
            versions=np.array(self._versions, np.int32),
            finish=self.finish or "aborted",
        )

    def _find_finish(self) -> Finish | None:
        # A tool's output may end with a stop token, as a chat template's turn does.
        was_sampled = bool(self._response) and self._versions[-1] != NOT_SAMPLED
        if was_sampled and self._response[-1] in self._sampling.stop_tokens:
            return "stop"
        return "length" if len(self._response) >= self._sampling.max_new_tokens else None


class Generation:
    """One Generate request."""

    def __init__(self, request: Generate) -> None:
        alone = len(request.samples) == 1
        self.rollouts = [Rollout(sample, request.sampling, alone) for sample in request.samples]
        self.unfinished = sum(not rollout.finish for rollout in self.rollouts)

    def key(self) -> int:
        """Equal for requests that will go on alike."""
        return content_key([rollout.key() for rollout in self.rollouts])

    def answer(self) -> Samples:
        return Samples([rollout.result() for rollout in self.rollouts])
