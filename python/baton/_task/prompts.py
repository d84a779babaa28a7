"""Rows to token ids."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from baton._messages import Tokens
from baton._task.columns import BadRow, Example, encode_text
from baton._task.data import DataSet

MOST_ROWS_TOKENIZED_WHOLE = 20_000
# Of a larger set, this many of the longest rows, and as many at even steps.
ROWS_SURVEYED = 1000

_ROWS_PER_CALL = 256


@dataclass(frozen=True)
class PromptEncoder:
    tokenizer: PreTrainedTokenizerBase
    chat: bool
    vocabulary: int
    context: int | None
    max_new_tokens: int
    max_prompt_tokens: int | None
    planned: int | None = None
    """The room that the job has for a prompt, once that is settled."""

    def survey(self, data: DataSet) -> int:
        """Checks what there is time for before the job starts, and returns the room that prompts need."""
        if len(data) <= MOST_ROWS_TOKENIZED_WHOLE:
            return max(map(len, self.encode(data, range(len(data)))))
        longest = np.argpartition(data.prompt_bytes, -ROWS_SURVEYED)[-ROWS_SURVEYED:].tolist()
        spread = np.linspace(0, len(data) - 1, ROWS_SURVEYED, dtype=np.int64).tolist()
        seen = max(map(len, self.encode(data, sorted({*longest, *spread}))))
        # No unseen prompt has more bytes than the shortest of the longest, and a token takes at least one.
        text, _ = self._render(data, longest[0])
        # Some tokenizers also put a space in front.
        unseen = len(text.encode()) + self.tokenizer.num_special_tokens_to_add() + 1
        limits = [self.max_prompt_tokens, self.context and self.context - self.max_new_tokens]
        return max(seen, min([unseen, *filter(None, limits)]))

    def encode(self, data: DataSet, rows: Iterable[int]) -> Iterator[Tokens]:
        remaining = iter(rows)
        while batch := list(itertools.islice(remaining, _ROWS_PER_CALL)):
            yield from self._encode_together(data, batch)

    def _encode_together(self, data: DataSet, rows: list[int]) -> list[Tokens]:
        rendered = {row: self._render(data, row) for row in rows}
        ids: dict[int, list[int]] = {}
        # A chat template writes its own special tokens, so the tokenizer must not add them again.
        for templated in (False, True):
            texts = {row: text for row, (text, kind) in rendered.items() if kind == templated}
            if texts:
                encoded = self.tokenizer(
                    list(texts.values()), add_special_tokens=not templated, verbose=False
                )
                ids.update(zip(texts, encoded["input_ids"], strict=True))
        return [self._checked(data, row, np.array(ids[row], np.int32)) for row in rows]

    def _render(self, data: DataSet, row: int) -> tuple[str, bool]:
        """The prompt's text, and whether it came from the chat template."""
        example = data[row]
        if isinstance(example.prompt, str) and not self.chat:
            if example.tools:
                raise data.fault(row, "tools need the chat template; set data.chat to true", "data.tools_key")
            return example.prompt, False
        if not self.tokenizer.chat_template:
            lack = "the model has no chat template"
            if isinstance(example.prompt, str):
                raise data.fault(row, f"{lack}; set data.chat to false", "data.chat")
            raise data.fault(row, f"{lack}; give the prompt as text, or use a chat model")
        if example.tools and "tools" not in str(self.tokenizer.chat_template):
            raise data.fault(
                row, "the model's chat template would leave out the tools; remove the key", "data.tools_key"
            )
        try:
            return self._apply_template(example), True
        except BadRow as error:
            raise data.fault(row, str(error)) from error

    def _apply_template(self, example: Example) -> str:
        prompt = example.prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            text = str(
                self.tokenizer.apply_chat_template(
                    messages,
                    tools=[*example.tools] if example.tools else None,
                    add_generation_prompt=True,
                    tokenize=False,
                )
            )
        except Exception as error:
            raise BadRow(f"the model's chat template refuses these messages: {error}") from error
        encode_text(text)
        return text

    def _checked(self, data: DataSet, row: int, tokens: Tokens) -> Tokens:
        if len(tokens) == 0:
            raise data.fault(row, "the tokenizer finds no token in the prompt; rewrite it or remove the row")
        if tokens.max() >= self.vocabulary:
            raise data.fault(
                row,
                f"the prompt has token id {tokens.max()} ({self.tokenizer.decode([tokens.max()])!r}), but "
                f"the model's vocabulary ends at {self.vocabulary - 1}; "
                "use the tokenizer made for this model",
            )
        if self.max_prompt_tokens is not None and len(tokens) > self.max_prompt_tokens:
            raise data.fault(
                row,
                f"the prompt has {len(tokens)} tokens, and the limit is {self.max_prompt_tokens}; raise it",
                "rollout.max_prompt_tokens",
            )
        if self.context is not None and len(tokens) + self.max_new_tokens > self.context:
            raise data.fault(
                row,
                f"the prompt's {len(tokens)} tokens and {self.max_new_tokens} new ones exceed the model's "
                f"context of {self.context}; shorten the prompt or lower rollout.max_new_tokens",
                "rollout.max_new_tokens" if self.max_new_tokens >= self.context else None,
            )
        if self.max_prompt_tokens is None and self.planned is not None and len(tokens) > self.planned:
            raise data.fault(
                row,
                f"the prompt has {len(tokens)} tokens, and room was planned for {self.planned}; "
                "set this key to at least that many, and resume",
                "rollout.max_prompt_tokens",
            )
        return tokens
