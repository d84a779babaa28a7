"""Answers `score`: a group's calls to the pool, their sum, and the filter's verdict."""

import asyncio

from msgspec import structs

from baton._channel import RequestError
from baton._messages import NOT_SAMPLED, Sample, Score, Scores
from baton._task.errors import bad_input, suggest
from baton._task.rewards import examples
from baton._task.rewards.calls import Done, Function, Group, Response, Value
from baton._task.rewards.combine import Term, means, total
from baton._task.rewards.pool import Pool
from baton._task.rewards.styles import EQUAL_REWARDS
from baton._task.task import Task

_GROUP_STYLES = ("slime_group", "trl")
_ROWS_SEARCHED_FOR_A_COLUMN = 10_000


class Scorer:
    def __init__(self, task: Task, pool: Pool, functions: list[Function]) -> None:
        self._task = task
        self._pool = pool
        self._functions = functions
        self._timeout_s: float = task.job["reward"]["timeout"]
        self._weights = [one["weight"] for one in task.job["reward"]["functions"] or []] or [1.0]
        self._serves_slime = any(function.style.startswith("slime") for function in functions)
        for function in functions:
            for eval_set in (None, *range(len(task.prepared.eval_rows or []))):
                self._require_columns(function, eval_set)

    async def score(self, request: Score) -> Scores:
        group = self._group(request)
        calls = [self._submit(index, group) for index in range(len(self._weights))]
        await asyncio.gather(*(call for some in calls for call in some))
        terms = [
            self._term(index, [call.result() for call in some], len(group.responses))
            for index, some in enumerate(calls)
        ]
        totals = [total(terms, sample) for sample in range(len(group.responses))]
        rewards = [value.number if value.outcome == "scored" else None for value, _ in totals]
        scores = Scores([reward or 0.0 for reward in rewards], metrics=means(terms) or None)
        if None in rewards:
            scores.outcomes = [value.outcome for value, _ in totals]
            scores.cause = self._cause("reward", *totals[rewards.index(None)], group, request.eval_set)
        scores.filtered = request.eval_set is None and not await self._passes(group, rewards)
        return scores

    def _submit(self, function: int, group: Group) -> list[asyncio.Future[Done]]:
        parts = [group]
        if self._functions[function].style not in _GROUP_STYLES:
            parts = [structs.replace(group, responses=[response]) for response in group.responses]
        return [self._pool.submit(function, self._timeout_s * len(part.responses), part) for part in parts]

    def _term(self, function: int, answers: list[Done], samples: int) -> Term:
        values = [value for answer in answers for value in answer.values]
        extras = [extra for answer in answers for extra in answer.extras]
        values *= samples // len(values)
        return Term(self._functions[function], self._weights[function], values, extras)

    async def _passes(self, group: Group, rewards: list[float | None]) -> bool:
        chosen = self._task.job["rollout"]["filter"]
        distinct = set(rewards) - {None}
        # Dropping a group with nothing scored would hide a broken reward behind the filter.
        if chosen is None or not distinct:
            return True
        if chosen == EQUAL_REWARDS:
            return len(distinct) > 1
        [verdict] = (await self._pool.submit(len(self._weights), self._timeout_s, group, rewards)).values
        if verdict.outcome != "scored":
            raise RequestError("failed", self._cause("filter", verdict, self._functions[-1], group, None))
        return bool(verdict.number)

    def _cause(self, role: str, value: Value, function: Function, group: Group, eval_set: int | None) -> str:
        cause = (
            f"ran past reward.timeout ({self._timeout_s:g}s)" if value.outcome == "timeout" else value.cause
        )
        return f"the {role} {function.text}, on row {group.row}{self._of_set(eval_set)}, {cause}"

    def _group(self, request: Score) -> Group:
        samples, notes = request.samples, request.notes or [""] * len(request.samples)
        if len({sample.row for sample in samples}) != 1 or len(notes) != len(samples):
            raise RequestError("refused", "a group is samples of one row, with a note for each or for none")
        row, prompt = samples[0].row, samples[0].prompt.tolist() if self._serves_slime else []
        example = self._task.row(row, request.eval_set)
        is_chat = self._task.job["data"]["chat"] or not isinstance(example.prompt, str)
        return Group(
            index=samples[0].id // len(samples),
            row=row,
            example=examples.pack(example),
            prompt_tokens=prompt,
            prompt_text=self._task.decode(prompt, special=True) if prompt and is_chat else None,
            version=request.version or 0,
            responses=[self._response(sample, note) for sample, note in zip(samples, notes, strict=True)],
        )

    def _response(self, sample: Sample, note: str) -> Response:
        if sample.finish not in ("stop", "length"):
            raise RequestError("refused", f"sample {sample.id} is {sample.finish}")
        tokens, sampled = sample.response.tolist(), sample.versions != NOT_SAMPLED
        said = tokens[:-1] if tokens and tokens[-1] in self._task.prepared.stop_tokens else tokens
        return Response(
            id=sample.id,
            text=self._task.decode(tokens),
            text_with_special_tokens=self._task.decode(said, special=True) if self._serves_slime else None,
            tokens=tokens,
            sampled=None if sampled.all() else sampled.tolist(),
            truncated=sample.finish == "length",
            metadata=note or "{}",
        )

    def _require_columns(self, function: Function, eval_set: int | None) -> None:
        missing, rows = set(function.columns), min(self._task.rows_in(eval_set), _ROWS_SEARCHED_FOR_A_COLUMN)
        for row in range(rows):
            if not missing:
                return
            missing -= self._task.row(row, eval_set).columns.keys()
        if missing:
            advice = suggest(min(missing), list(self._task.row(0, eval_set).columns))
            problem = f"which none of the first {rows} rows{self._of_set(eval_set)} has"
            raise bad_input(
                function.key, f"{function.text} needs a column {min(missing)!r}, {problem}; {advice}"
            )

    def _of_set(self, eval_set: int | None) -> str:
        return "" if eval_set is None else f" of {self._task.job['eval']['sets'][eval_set]['name']}"
