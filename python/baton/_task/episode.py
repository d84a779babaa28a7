"""What a rollout function receives."""

import copy
import operator
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baton._task.task import Task

# Stands for the model's own words while the chat template is asked what follows them.
_SAID = "baton-placeholder-for-a-turn"


@dataclass(frozen=True)
class Turn:
    text: str
    """Decoded as `Sample.response` is."""
    tokens: tuple[int, ...]
    truncated: bool
    """Whether a limit on tokens ended it, and no stop token."""


class Transcript:
    """The response so far, and the tokens that will follow it without being sampled."""

    def __init__(self) -> None:
        self.length = 0
        self.last_sampled: int | None = None
        self.has_stopped = False
        self.appended: list[int] = []
        self.messages: list[Any] = []
        """Those with which `appended` ends, from `messages_start` on."""
        self.messages_start = 0


class Episode:
    """One sample in the making. `prompt`, `label`, `columns` and `row` are as in `Sample`."""

    def __init__(
        self,
        task: "Task",
        row: int,
        eval_set: int | None,
        transcript: Transcript,
        sample: Callable[[int | None, list[int] | None], Awaitable[Turn]],
    ) -> None:
        example = task.row(row, eval_set)
        self.prompt = example.prompt
        self.label = example.label
        self.columns: Mapping[str, Any] = example.columns
        self.row = row
        self.metadata: dict[str, Any] = {}
        """JSON values for the reward, which finds them in `sample.metadata`."""
        self._task = task
        self._transcript = transcript
        self._sample = sample

    async def generate(self, *, max_new_tokens: int | None = None, stop: Sequence[str | int] = ()) -> Turn:
        """Has the model go on. If the response is full, the episode ends here instead.

        Each of `stop` is one token, as text or id, that ends this turn as the model's own stop tokens do.
        """
        if max_new_tokens is not None and (max_new_tokens := operator.index(max_new_tokens)) < 1:
            raise ValueError(f"max_new_tokens must be at least 1, not {max_new_tokens}")
        stops = [self._stop_token(one) for one in ([stop] if isinstance(stop, str) else stop)]
        all_stops = sorted({*stops, *self._task.prepared.stop_tokens})
        return await self._sample(max_new_tokens, all_stops if stops else None)

    def append(self, content: str | Sequence[int] | Sequence[Mapping[str, Any]]) -> None:
        """Adds text, token ids or chat messages, which the model reads and is not trained on."""
        items: list[Any] = [] if isinstance(content, str) else list(content)
        if isinstance(content, str):
            items = self._encode(content)
        elif isinstance(content, Mapping | bytes):
            raise TypeError("append takes text, a list of token ids or a list of chat messages")
        elif items and isinstance(items[0], Mapping):
            self._append_messages(items)
            return
        if items:
            self._transcript.appended += [self._known(token) for token in items]
            self._transcript.messages = []

    def _append_messages(self, messages: list[Any]) -> None:
        """Rendered apart, two lists in a row would have an empty turn of the model between them."""
        transcript = self._transcript
        start = transcript.messages_start if transcript.messages else len(transcript.appended)
        messages = transcript.messages + copy.deepcopy(messages)
        tokens = self._encode_messages(messages)
        if start == 0 and transcript.has_stopped and tokens[:1] == [transcript.last_sampled]:
            del tokens[0]
        transcript.appended[start:] = [self._known(token) for token in tokens]
        transcript.messages, transcript.messages_start = messages, start

    def _encode(self, text: str) -> list[int]:
        return list(self._task.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _encode_messages(self, messages: list[Any]) -> list[int]:
        """Only what the template puts after the model's turn, since it may rewrite the turn itself."""
        before = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _SAID}]
        text = self._task.tokenizer.apply_chat_template(
            before + messages, tokenize=False, add_generation_prompt=True
        )
        _, said, after = str(text).partition(_SAID)
        if not said:
            raise ValueError("the chat template leaves out earlier turns of the model; append text instead")
        return self._encode(after)

    def _stop_token(self, stop: str | int) -> int:
        tokens = self._encode(stop) if isinstance(stop, str) else [stop]
        if len(tokens) != 1:
            raise ValueError(f"a stop must be one token, and {stop!r} is {len(tokens)}")
        return self._known(tokens[0])

    def _known(self, token: int) -> int:
        if not 0 <= (token := operator.index(token)) < self._task.vocabulary:
            raise ValueError(f"token {token} is outside the model's vocabulary of {self._task.vocabulary}")
        return token
