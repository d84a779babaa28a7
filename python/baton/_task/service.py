"""The task process's answers that run none of the user's code."""

from baton._channel import Request, RequestError, unexpected
from baton._messages import Describe, Message, Ok, Prepare, Prompts, SaveSamples, TakePrompts
from baton._task.model import ModelSource
from baton._task.saved_samples import save_samples
from baton._task.task import Task


class Service:
    def __init__(self) -> None:
        self._task: Task | None = None

    @property
    def task(self) -> Task:
        if self._task is None:
            raise RequestError("refused", "the task is not prepared yet")
        return self._task

    def handle(self, request: Request) -> Message:
        match request.body:
            case Prepare(job):
                self._task = Task(job)
                return self._task.prepared
            case Describe(job):
                return ModelSource(job["model"]["path"], job["model"]["dtype"], "model.path").describe(job)
            case TakePrompts(position, count, eval_set):
                task = self.task
                if position < 0 or count < 0:
                    raise RequestError("refused", f"cannot take {count} prompts at position {position}")
                return Prompts([task.prompt_at(position + offset, eval_set) for offset in range(count)])
            case SaveSamples() as samples:
                save_samples(self.task, samples)
                return Ok()
        raise unexpected(request)
