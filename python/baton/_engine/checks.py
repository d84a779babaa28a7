"""Refuses input that the model cannot take. On a GPU, a bad index would end the process."""

from math import inf

from transformers import PreTrainedModel

from baton._channel import RequestError
from baton._messages import Generate, Logprobs, Tokens


class InputChecks:
    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config(decoder=True)
        self._vocabulary: int = config.vocab_size
        # Rotary positions are computed, so they have no table to run out of.
        rotary = getattr(config, "rope_parameters", None)
        self._positions: float = inf if rotary else getattr(config, "max_position_embeddings", None) or inf

    def check_generate(self, request: Generate) -> None:
        sampling = request.sampling
        _require(sampling.max_new_tokens > 0, f"max_new_tokens is {sampling.max_new_tokens}, not above 0")
        _require(sampling.temperature > 0, f"temperature is {sampling.temperature}, not above 0")
        _require(0 < sampling.top_p <= 1, f"top_p is {sampling.top_p}, outside (0, 1]")
        for sample in request.samples:
            name = f"sample {sample.id} (row {sample.row})"
            _require(len(sample.prompt) > 0, f"{name} has an empty prompt")
            _require(
                len(sample.response) == len(sample.logprobs) == len(sample.versions),
                f"{name} does not have one log-probability and one version per token of its response",
            )
            self._check_tokens(sample.prompt, f"the prompt of {name}")
            self._check_tokens(sample.response, f"the response of {name}")
            self._check_length(len(sample.prompt) + sampling.max_new_tokens, f"{name} with max_new_tokens")

    def check_logprobs(self, request: Logprobs) -> None:
        _require(len(request.tokens) > 0, "the text has no tokens")
        self._check_tokens(request.tokens, "the text")
        self._check_tokens(request.candidates, "the list of candidates")
        self._check_length(len(request.tokens), "the text")

    def _check_tokens(self, tokens: Tokens, name: str) -> None:
        unknown = tokens[(tokens < 0) | (tokens >= self._vocabulary)]
        if len(unknown):
            message = f"{name} has token {unknown[0]}, outside the vocabulary of {self._vocabulary}"
            raise RequestError("bad_input", message)

    def _check_length(self, length: int, name: str) -> None:
        _require(
            length <= self._positions, f"{name} needs {length} positions of the model's {self._positions}"
        )


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RequestError("bad_input", otherwise)
