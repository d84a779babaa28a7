"""What the task process learns about a model without loading its weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoTokenizer, GenerationConfig, GradientCheckpointingLayer, PreTrainedTokenizerBase

from baton._loading import find_model, needs_own_reader, open_checkpoint
from baton._messages import Described, Manifest
from baton._model.architecture import apply_moe_layer_freq, kv_values_per_token
from baton._model.config import read_config, read_quantization_config
from baton._model.files import ModelError, stored_names
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._quantization.schemes import apply_schemes
from baton._quantization.selection import SchemeError
from baton._task.errors import bad_input
from baton._task.inputs import model_digest

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")


class ModelSource:
    """The model that the job key `key` names. Nothing large is downloaded before `fetch_weights`."""

    def __init__(self, path: str, dtype: str, key: str) -> None:
        self._path = path
        self.key = key
        self._dtype: torch.dtype = getattr(torch, dtype)
        with self._blamed("cannot read the model"):
            self.folder = find_model(path, weights=False)
            self.config = read_config(self.folder)
            self.text_config = self.config.get_text_config()
        with self._blamed("cannot build a causal language model"):
            self._skeleton = build_skeleton(str(self.folder), self._dtype)
            self._layers_made_dense = apply_moe_layer_freq(self._skeleton)
            self.manifest: Manifest = build_manifest(self._skeleton)
        modules = self._skeleton.modules()
        self.can_recompute = any(isinstance(part, GradientCheckpointingLayer) for part in modules)
        self.vocabulary: int = self.text_config.vocab_size
        self.context: int | None = getattr(self.text_config, "max_position_embeddings", None)

    def describe(self, job: Mapping[str, Any]) -> Described:
        """The model as the job serves it."""
        with self._blamed("cannot read the model"):
            own = read_quantization_config(self.folder)
            chosen = job["model"].get("quantization_config", own)
            stored = stored_names(self.folder) if chosen and chosen == own else []
        try:
            manifest = apply_schemes(self.manifest, self._skeleton, chosen, stored)
        except SchemeError as error:
            origin = "" if "quantization_config" in job["model"] else f"in {self.folder}/config.json: "
            raise bad_input("model.quantization_config", f"{origin}{error}") from error
        return Described(
            manifest=manifest,
            quantization_config=chosen,
            kv_bytes_per_token=kv_values_per_token(self.text_config) * self._dtype.itemsize,
            gpu_memory=[] if job["cluster"]["device"] == "cpu" else _gpu_memory(),
        )

    def require_runnable(self) -> None:
        if self._layers_made_dense:
            raise bad_input(
                self.key,
                f"moe_layer_freq in {self.folder}/config.json makes layers {self._layers_made_dense} dense, "
                "but transformers gives them experts; Baton can plan this model but not run it",
            )

    def has_tokenizer(self) -> bool:
        return any((self.folder / name).is_file() for name in _TOKENIZER_FILES)

    def load_tokenizer(self) -> PreTrainedTokenizerBase:
        with self._blamed("cannot load the tokenizer"):
            tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False
            )
        # Where the files are absent, transformers makes a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise bad_input(self.key, f"{self.folder} has no tokenizer; save one there with save_pretrained")
        return tokenizer

    def fetch_weights(self, *, by_rows: bool) -> None:
        """`by_rows` says that trainer ranks will read their own rows, which takes today's tensor names."""
        with self._blamed("cannot read the weights"):
            self.folder = find_model(self._path, weights=True)
            checkpoint = open_checkpoint(self.folder, self.config)
            if checkpoint is None:
                return
            if by_rows or needs_own_reader(checkpoint, self.config) or checkpoint.holds(self.manifest):
                checkpoint.check(self.manifest)
            elif misfit := _misfit(self.manifest, checkpoint.shapes):
                raise ModelError(f"the weights in {self.folder} do not fit its config.json: {misfit}")

    def digest(self, *, weights: bool) -> str:
        with self._blamed("cannot read the model"):
            return model_digest(self.folder, weights=weights)

    def stop_tokens(self, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        sources: list[object] = [tokenizer, self.config, self.text_config]
        if (self.folder / "generation_config.json").is_file():
            with self._blamed("cannot read generation_config.json"):
                sources.append(GenerationConfig.from_pretrained(self.folder))
        tokens: set[int] = set()
        for source in sources:
            ids = getattr(source, "eos_token_id", None)
            tokens.update([ids] if isinstance(ids, int) else ids or [])
        return sorted(tokens)

    @contextmanager
    def _blamed(self, problem: str) -> Iterator[None]:
        """transformers reports a bad file with an exception of any type."""
        try:
            yield
        except ModelError as error:
            raise bad_input(self.key, str(error)) from error
        except Exception as error:
            raise bad_input(self.key, f"{self._path}: {problem}: {type(error).__name__}: {error}") from error


def _gpu_memory() -> list[int]:
    """Reading a device's properties creates no CUDA context."""
    return [
        torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count())
    ]


def _misfit(manifest: Manifest, stored: Mapping[str, list[int]]) -> str | None:
    """Older checkpoints name tensors differently, so an absent name counts only if values are short too."""
    tensors = [tensor for parameter in manifest.parameters for tensor in parameter.tensors]
    for tensor in tensors:
        if stored.get(tensor.name, tensor.shape) != tensor.shape:
            return f"{tensor.name} is {stored[tensor.name]} instead of {tensor.shape}"
    if sum(map(math.prod, stored.values())) < sum(math.prod(tensor.shape) for tensor in tensors):
        return next(f"{tensor.name} is missing" for tensor in tensors if tensor.name not in stored)
    return None
