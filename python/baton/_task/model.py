"""What the task process learns about a model without loading its weights."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoTokenizer, GenerationConfig, GradientCheckpointingLayer, PreTrainedTokenizerBase

from baton._loading import ModelError, find_model, read_config, stored_shapes
from baton._messages import Manifest
from baton._model.manifest import build_manifest
from baton._model.skeleton import build_skeleton
from baton._task.errors import bad_input

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")


class ModelSource:
    """The model that the job key `key` names. Nothing large is downloaded before `fetch_weights`."""

    def __init__(self, path: str, dtype: str, key: str) -> None:
        self._path = path
        self._key = key
        self._dtype: torch.dtype = getattr(torch, dtype)
        with self._blamed("cannot read the model"):
            self.folder = find_model(path, weights=False)
            self._config = read_config(self.folder)
            self._text_config = self._config.get_text_config()
        with self._blamed("cannot build a causal language model"):
            skeleton = build_skeleton(str(self.folder), self._dtype)
            self.manifest: Manifest = build_manifest(skeleton)
        self.can_recompute = any(isinstance(part, GradientCheckpointingLayer) for part in skeleton.modules())
        self.vocabulary: int = self._text_config.vocab_size
        self.context: int | None = getattr(self._text_config, "max_position_embeddings", None)

    def has_tokenizer(self) -> bool:
        return any((self.folder / name).is_file() for name in _TOKENIZER_FILES)

    def load_tokenizer(self) -> PreTrainedTokenizerBase:
        with self._blamed("cannot load the tokenizer"):
            tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False
            )
        # Where the files are absent, transformers makes a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise bad_input(self._key, f"{self.folder} has no tokenizer; save one there with save_pretrained")
        return tokenizer

    def fetch_weights(self) -> None:
        with self._blamed("cannot read the weights"):
            self.folder = find_model(self._path, weights=True)
            stored = stored_shapes(self.folder, self._config)
        if stored is not None and (misfit := _misfit(self.manifest, stored)):
            raise bad_input(self._key, f"the weights in {self.folder} do not fit its config.json: {misfit}")

    def stop_tokens(self, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        sources: list[object] = [tokenizer, self._config, self._text_config]
        if (self.folder / "generation_config.json").is_file():
            with self._blamed("cannot read generation_config.json"):
                sources.append(GenerationConfig.from_pretrained(self.folder))
        tokens: set[int] = set()
        for source in sources:
            ids = getattr(source, "eos_token_id", None)
            tokens.update([ids] if isinstance(ids, int) else ids or [])
        return sorted(tokens)

    def quantization_config(self) -> dict[str, Any] | None:
        """As config.json has it, since transformers blurs null and empty."""
        config = json.loads((self.folder / "config.json").read_bytes())
        found = config.get("quantization_config")
        if found is None:
            found = (config.get("text_config") or {}).get("quantization_config")
        if found is not None and not isinstance(found, dict):
            raise bad_input(self._key, f"quantization_config in {self.folder}/config.json must be an object")
        return found

    def kv_bytes_per_token(self) -> int:
        """As if every layer kept full keys and values, which overstates sliding and linear attention."""
        config = self._text_config
        heads = getattr(config, "num_attention_heads", None)
        if not heads:
            return 0
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        key_size = getattr(config, "qk_head_dim", None) or head_size
        value_size = getattr(config, "v_head_dim", None) or head_size
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        return int(config.num_hidden_layers * kv_heads * (key_size + value_size) * self._dtype.itemsize)

    @contextmanager
    def _blamed(self, problem: str) -> Iterator[None]:
        """transformers reports a bad file with an exception of any type."""
        try:
            yield
        except ModelError as error:
            raise bad_input(self._key, str(error)) from error
        except Exception as error:
            raise bad_input(self._key, f"{self._path}: {problem}: {type(error).__name__}: {error}") from error


def check_reference(reference: ModelSource, model: ModelSource, tokenizer: PreTrainedTokenizerBase) -> None:
    """The reference scores the model's token ids, so they must mean the same to both."""
    key = "trainer.reference_model"
    advice = "use a model with the same tokenizer"
    if reference.vocabulary != model.vocabulary:
        sizes = f"{reference.vocabulary} tokens and the model's has {model.vocabulary}"
        raise bad_input(key, f"the reference model's vocabulary has {sizes}; {advice}")
    if reference.has_tokenizer():
        # Fine-tuning often renames or adds special tokens, so only the base vocabulary is compared.
        added = tokenizer.added_tokens_decoder
        theirs = reference.load_tokenizer().get_vocab()
        for token, index in tokenizer.get_vocab().items():
            if index not in added and theirs.get(token) != index:
                raise bad_input(
                    key, f"the reference model's vocabulary lacks {token!r} at id {index}; {advice}"
                )


def gpu_memory() -> list[int]:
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
