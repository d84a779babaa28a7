"""Rows to token ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from baton._messages import Tokens
from baton._task.data import Row

_ROWS_PER_CALL = 256


@dataclass(frozen=True)
class PromptEncoder:
    tokenizer: PreTrainedTokenizerBase
    prompt_key: str
    chat: bool
    vocabulary: int
    context: int | None
    max_new_tokens: int
    max_prompt_tokens: int | None

    def encode(self, rows: Sequence[Row]) -> list[Tokens]:
        prompts = []
        for start in range(0, len(rows), _ROWS_PER_CALL):
            prompts += self._encode_together(rows[start : start + _ROWS_PER_CALL])
        return prompts

    def _encode_together(self, rows: Sequence[Row]) -> list[Tokens]:
        rendered = [self._render(row) for row in rows]
        ids: dict[int, list[int]] = {}
        # A chat template writes its own special tokens, so the tokenizer must not add them again.
        for templated in (False, True):
            texts = {index: text for index, (text, kind) in enumerate(rendered) if kind == templated}
            if texts:
                encoded = self.tokenizer(
                    list(texts.values()), add_special_tokens=not templated, verbose=False
                )
                ids.update(zip(texts, encoded["input_ids"], strict=True))
        return [self._checked(row, np.array(ids[index], np.int32)) for index, row in enumerate(rows)]

    def _render(self, row: Row) -> tuple[str, bool]:
        """The prompt's text, and whether it came from the chat template."""
        prompt = row.columns()[self.prompt_key]
        templated = self.chat or not isinstance(prompt, str)
        text: str = self._apply_template(row, prompt) if templated else prompt
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise row.fault(f"the prompt holds half a character, {text[error.start]!a}; remove it") from error
        return text, templated

    def _apply_template(self, row: Row, prompt: str | list[dict[str, str]]) -> str:
        if not self.tokenizer.chat_template:
            if isinstance(prompt, str):
                raise row.fault("the model has no chat template; set data.chat to false", "data.chat")
            raise row.fault("the model has no chat template; give the prompt as text, or use a chat model")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            return str(
                self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            )
        except Exception as error:
            raise row.fault(f"the model's chat template refuses these messages: {error}") from error

    def _checked(self, row: Row, tokens: Tokens) -> Tokens:
        if len(tokens) == 0:
            raise row.fault("the tokenizer finds no token in the prompt; rewrite it or remove the row")
        if tokens.max() >= self.vocabulary:
            raise row.fault(
                f"the prompt has token id {tokens.max()} ({self.tokenizer.decode([tokens.max()])!r}), but "
                f"the model's vocabulary ends at {self.vocabulary - 1}; use the tokenizer made for this model"
            )
        if self.max_prompt_tokens is not None and len(tokens) > self.max_prompt_tokens:
            raise row.fault(
                f"the prompt has {len(tokens)} tokens, and the limit is {self.max_prompt_tokens}; raise it",
                "rollout.max_prompt_tokens",
            )
        if self.context is not None and len(tokens) + self.max_new_tokens > self.context:
            raise row.fault(
                f"the prompt's {len(tokens)} tokens and {self.max_new_tokens} new ones exceed the model's "
                f"context of {self.context}; shorten the prompt or lower rollout.max_new_tokens",
                "rollout.max_new_tokens" if self.max_new_tokens >= self.context else "data.path",
            )
        return tokens
