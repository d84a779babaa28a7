"""A job's checked inputs, and the answers that follow from them."""

import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baton._channel import RequestError
from baton._engine.support import parallel_obstacle
from baton._messages import Input, Logprobs, Prepared, Prompt, Tokens
from baton._task.columns import Example
from baton._task.command import check_command
from baton._task.companions import check_same_model, check_vocabulary
from baton._task.data import DataSet, open_eval_sets, open_training_data
from baton._task.errors import bad_input
from baton._task.model import ModelSource
from baton._task.order import row_at
from baton._task.prompts import PromptEncoder

_PROBE_TOKENS = 32
_PROBE_CANDIDATES = 64
_STOCK_TEXT = (
    "12+30=42, and 6 times 7 is 42 too. The train to the coast leaves at 9, so we have 58 minutes to pack."
)
_PROMPT_TOKENS_WITHOUT_DATA = 1024


class Task:
    def __init__(self, job: Mapping[str, Any]) -> None:
        """Checks the inputs from the cheapest to the dearest, which is a download of the weights."""
        self.job = job
        check_command(job["trainer"])
        rollout = job["rollout"]
        self._data = open_training_data(job)
        self._eval_sets = open_eval_sets(job)
        model = self._runnable_model(job["model"]["path"], "model.path")
        model.describe(job)
        engine = job["engine"]
        if engine.get("kind", "torch") == "torch" and (
            obstacle := parallel_obstacle(model.config, engine["parallel"])
        ):
            size, reason = obstacle
            raise bad_input(f"engine.parallel.{size}", reason)
        if (
            job["trainer"].get("activation_checkpointing")
            and not job.get("served")
            and not model.can_recompute
        ):
            raise bad_input(
                "trainer.activation_checkpointing", "this model does not support it; remove the key"
            )
        self.tokenizer = model.load_tokenizer()
        self.vocabulary = model.vocabulary
        encoder = PromptEncoder(
            tokenizer=self.tokenizer,
            chat=job["data"]["chat"],
            vocabulary=model.vocabulary,
            context=model.context,
            max_new_tokens=rollout["max_new_tokens"],
            max_prompt_tokens=rollout.get("max_prompt_tokens"),
        )
        needs = [encoder.survey(data) for data in (self._data, *self._eval_sets) if data]
        longest_prompt = max(needs, default=_room_for_prompts(rollout, model.context))
        self._encoder = dataclasses.replace(encoder, planned=longest_prompt)
        trained = self._trained_model(model)
        reference = self._reference(model, longest_prompt + rollout["max_new_tokens"])
        for source in filter(None, (reference, trained or model)):
            source.fetch_weights(by_rows=job["trainer"].get("sharding") == "fsdp2")
        # Again, since the weights that have now arrived show which tensors are FP8.
        described = model.describe(job)
        inputs = self._data_digests()
        for source in filter(None, (model, trained, reference)):
            # Beside model.train_path, the weights of model.path are neither fetched nor used.
            inputs.append(Input(source.key, source.digest(weights=source is not model or trained is None)))
        self.prepared = Prepared(
            model_folder=str(model.folder),
            train_folder=str(trained.folder) if trained else None,
            manifest=described.manifest,
            quantization_config=described.quantization_config,
            rows=self.rows_in(),
            longest_prompt=longest_prompt,
            stop_tokens=model.stop_tokens(self.tokenizer),
            kv_bytes_per_token=described.kv_bytes_per_token,
            probe=_probe(self._first_prompts(), model),
            gpu_memory=described.gpu_memory,
            inputs=inputs,
            plugins=str(Path(__file__).parents[1] / "plugins"),
            eval_rows=[len(data) for data in self._eval_sets] or None,
        )

    def rows_in(self, eval_set: int | None = None) -> int:
        return len(self._data or ()) if eval_set is None else len(self._data_set(eval_set))

    def prompt_at(self, position: int, eval_set: int | None = None) -> Prompt:
        """In an evaluation set, a position is a row."""
        row = position
        if eval_set is None:
            row = row_at(position, len(self._data_set(None)), self.job["seed"], self.job["data"]["shuffle"])
        [tokens] = self._encoder.encode(self._holding(row, eval_set), [row])
        return Prompt(row, tokens)

    def row(self, row: int, eval_set: int | None = None) -> Example:
        return self._holding(row, eval_set)[row]

    def decode(self, tokens: Sequence[int] | Tokens, special: bool = False) -> str:
        """Without special tokens and a last token that stops generation, unless `special`."""
        ids = [int(token) for token in tokens]
        # A stop token from the model's config need not be special to the tokenizer.
        if not special and ids and ids[-1] in self.prepared.stop_tokens:
            ids.pop()
        return str(
            self.tokenizer.decode(ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False)
        )

    def _data_set(self, eval_set: int | None) -> DataSet:
        if eval_set is None and self._data:
            return self._data
        if eval_set is not None and 0 <= eval_set < len(self._eval_sets):
            return self._eval_sets[eval_set]
        missing = "data" if eval_set is None else f"evaluation set {eval_set}"
        raise RequestError("refused", f"the job has no {missing}")

    def _holding(self, row: int, eval_set: int | None) -> DataSet:
        data = self._data_set(eval_set)
        if not 0 <= row < len(data):
            raise RequestError("refused", f"the data has no row {row}")
        return data

    def _data_digests(self) -> list[Input]:
        inputs = [Input("data.path", self._data.digest if self._data else hashlib.sha256().hexdigest())]
        return inputs + [Input(f"{data.section}.path", data.digest) for data in self._eval_sets]

    def _first_prompts(self) -> Iterable[Tokens]:
        if self._data:
            return self._encoder.encode(self._data, range(min(len(self._data), _PROBE_TOKENS)))
        tokens = self.tokenizer(_STOCK_TEXT)["input_ids"]
        return [np.array([token for token in tokens if token < self.vocabulary] or [0], np.int32)]

    def _runnable_model(self, path: str, key: str) -> ModelSource:
        model = ModelSource(path, self.job["model"]["dtype"], key)
        model.require_runnable()
        return model

    def _trained_model(self, model: ModelSource) -> ModelSource | None:
        path = self.job["model"].get("train_path")
        if path is None:
            return None
        trained = self._runnable_model(path, "model.train_path")
        check_same_model(trained, model)
        check_vocabulary(trained, model, self.tokenizer)
        return trained

    def _reference(self, model: ModelSource, longest_sample: int) -> ModelSource | None:
        path = self.job["trainer"].get("reference_model")
        if path is None or self.job.get("served"):
            return None
        reference = self._runnable_model(path, "trainer.reference_model")
        check_vocabulary(reference, model, self.tokenizer)
        if reference.context is not None and longest_sample > reference.context:
            raise bad_input(
                reference.key,
                f"samples reach {longest_sample} tokens, past the reference model's context of "
                f"{reference.context}; use a reference with a longer one",
            )
        return reference


def _room_for_prompts(rollout: Mapping[str, Any], context: int | None) -> int:
    wanted: int | None = rollout.get("max_prompt_tokens")
    room = sys.maxsize if context is None else context - rollout["max_new_tokens"]
    if (wanted or 1) > room:
        raise bad_input(
            "rollout.max_prompt_tokens" if wanted else "rollout.max_new_tokens",
            f"a prompt of {wanted or 1} tokens and {rollout['max_new_tokens']} new ones exceed the model's "
            f"context of {context}; give fewer",
        )
    return wanted or min(room, _PROMPT_TOKENS_WITHOUT_DATA)


def _probe(prompts: Iterable[Tokens], model: ModelSource) -> Logprobs:
    length = min(_PROBE_TOKENS, model.context or _PROBE_TOKENS)
    tokens = np.fromiter(itertools.islice(itertools.chain.from_iterable(prompts), length), np.int32)
    count = min(_PROBE_CANDIDATES, model.vocabulary)
    return Logprobs(tokens, np.linspace(0, model.vocabulary - 1, count).round().astype(np.int32))
