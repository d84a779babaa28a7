"""The task process's answers to the coordinator."""

from baton._channel import Request, RequestError, unexpected
from baton._messages import Describe, Message, Prepare, Prompts, Score, Scores, TakePrompts
from baton._task.model import ModelSource
from baton._task.task import Task


class Service:
    def __init__(self) -> None:
        self._task: Task | None = None

    def handle(self, request: Request) -> Message:
        match request.body:
            case Prepare(job):
                self._task = Task(job)
                return self._task.prepared
            case Describe(job):
                return ModelSource(job["model"]["path"], job["model"]["dtype"], "model.path").describe(job)
            case TakePrompts(position, count):
                task = self._prepared_task()
                if position < 0 or count < 0:
                    raise RequestError("refused", f"cannot take {count} prompts at position {position}")
                return Prompts([task.prompt_at(position + offset) for offset in range(count)])
            case Score(samples):
                task = self._prepared_task()
                for sample in samples:
                    if not 0 <= sample.row < task.prepared.rows:
                        raise RequestError("refused", f"the data has no row {sample.row}")
                    if sample.finish not in ("stop", "length"):
                        raise RequestError("refused", f"sample {sample.id} is {sample.finish}")
                return Scores([task.score(sample) for sample in samples])
        raise unexpected(request)

    def _prepared_task(self) -> Task:
        if self._task is None:
            raise RequestError("refused", "the task is not prepared yet")
        return self._task
