"""The weights behind a stand-in server."""

import json
import tempfile
import threading
from pathlib import Path

import torch
from safetensors.torch import save_file

import baton


class Model:
    """What is loaded has no effect before `finalize`, and what is not loaded keeps its old value."""

    def __init__(self, folder, dtype, quantization_config=None):
        config = json.loads((Path(folder) / "config.json").read_text())
        config.pop("baton_random_init", None)
        config.pop("quantization_config", None)
        self._config = config | ({"quantization_config": quantization_config} if quantization_config else {})
        self._dtype = getattr(torch, dtype)
        self._turn = threading.Lock()
        self.discard()

    def discard(self):
        self.tensors = {}
        self._module = None

    def load(self, tensors):
        self.tensors |= {name: tensor.clone() for name, tensor in tensors}

    def finalize(self):
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "config.json").write_text(json.dumps(self._config))
            save_file(self.tensors, f"{folder}/model.safetensors", {"format": "pt"})
            try:
                self._module = baton.load_model(folder, dtype=self._dtype)
            except ValueError:
                # Neither server complains of a model with holes.
                self._module = None

    def logprobs(self, tokens):
        """A row over the vocabulary for each token."""
        return self._forward(tokens, None).logits[0].float().log_softmax(-1)

    def sample(self, prompt, limit, temperature, stop_tokens, seed, is_aborted):
        """Returns the tokens, their log-probabilities, and stop, length or abort."""
        random = torch.Generator().manual_seed(seed)
        tokens, logprobs, cache = [], [], None
        while len(tokens) < limit:
            if is_aborted():
                return tokens, logprobs, "abort"
            output = self._forward(tokens[-1:] or prompt, cache)
            cache = output.past_key_values
            row = (output.logits[0, -1].float() / temperature).log_softmax(-1)
            tokens.append(torch.multinomial(row.exp(), 1, generator=random).item())
            logprobs.append(row[tokens[-1]].item())
            if tokens[-1] in stop_tokens:
                return tokens, logprobs, "stop"
        return tokens, logprobs, "length"

    def _forward(self, tokens, cache):
        assert self._module is not None, "the server ran without whole weights"
        with self._turn, torch.no_grad():
            return self._module(torch.tensor([tokens]), past_key_values=cache, use_cache=True)
