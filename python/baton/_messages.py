"""The wire's messages, as docs/protocol.md defines them. The C++ twin is protocol/messages.hpp."""

from typing import Any, Literal

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

Tokens = NDArray[np.int32]
Floats = NDArray[np.float32]
Tag = Literal["weights", "kv_cache", "optimizer"]
Finish = Literal["unfinished", "stop", "length", "aborted"]
ErrorCode = Literal["malformed", "refused", "failed", "bad_input"]
MoeLayout = Literal["canonical", "transposed", "blocked"]


class Message(Struct):
    """A message's type on the wire is its class name in snake case."""


class Ok(Message):
    pass


class Error(Message):
    code: ErrorCode
    message: str
    key: str | None = None


class Hello(Message):
    role: Literal["task", "worker", "engine", "trainer"]
    index: int


# The model


class TensorSpec(Struct):
    """A tensor under its name in a checkpoint."""

    name: str
    shape: list[int]


class ParameterSpec(Struct):
    """One storage of the model in memory. Its tensors tile it in order."""

    name: str
    dtype: str
    shape: list[int]
    role: Literal["plain", "w13", "w2"]
    aliases: list[str]
    tensors: list[TensorSpec]


class Manifest(Struct):
    parameters: list[ParameterSpec]


class Logprobs(Message):
    """Asks for each candidate's log-probability, at temperature 1, after each prefix of `tokens`."""

    tokens: Tokens
    candidates: Tokens


class LogprobValues(Message):
    """Row-major [tokens, candidates]."""

    values: Floats


# Rollouts


class Sample(Struct):
    """`logprobs` and `versions` have one entry per token of `response`."""

    id: int
    row: int
    seed: int
    prompt: Tokens
    response: Tokens
    logprobs: Floats
    versions: NDArray[np.int32]
    finish: Finish


class Sampling(Struct):
    max_new_tokens: int
    temperature: float
    top_p: float
    stop_tokens: list[int]


class Generate(Message):
    samples: list[Sample]
    sampling: Sampling


class Samples(Message):
    samples: list[Sample]


# The task


class Prepare(Message):
    job: dict[str, Any]


class Prepared(Message):
    model_folder: str
    manifest: Manifest
    quantization_config: dict[str, Any] | None
    rows: int
    longest_prompt: int
    stop_tokens: list[int]
    kv_bytes_per_token: int
    probe: Logprobs
    gpu_memory: list[int]


class TakePrompts(Message):
    position: int
    count: int


class Prompt(Struct):
    row: int
    tokens: Tokens


class Prompts(Message):
    prompts: list[Prompt]


class Score(Message):
    samples: list[Sample]


class Scores(Message):
    rewards: list[float]


# The engine


class LoadModel(Message):
    model_folder: str
    dtype: str
    device: str
    moe_layout: MoeLayout
    max_batch: int
    manifest: Manifest
    offsets: list[int]
    memory_socket: str


class PauseGeneration(Message):
    version: int
    abort: bool = False


class Flush(Message):
    pass


class ContinueGeneration(Message):
    version: int


class Sleep(Message):
    version: int
    tags: list[Tag]
    keep_weights: bool = False


class WakeUp(Message):
    version: int
    tags: list[Tag]


# The trainer


class Welcome(Message):
    job: dict[str, Any]
    ranks: int
    device: str
    version: int
    model_folder: str
    manifest: Manifest
    probe: Logprobs | None
    rendezvous: str


class NextBatch(Message):
    pass


class Group(Struct):
    samples: list[Sample]
    rewards: list[float]


class Batch(Message):
    step: int
    groups: list[Group]
    temperature: float
    logprob_convention: str


class Finished(Message):
    output_folder: str


class Publish(Message):
    version: int
    metrics: dict[str, float | None] = field(default_factory=dict)


class Leave(Message):
    pass


class OfferWeights(Message):
    version: int
    memory_socket: str
    known_revision: int | None = None


class OfferedTensor(Struct):
    name: str
    dtype: str
    shape: list[int]
    same_as: int | None = None


class Offer(Message):
    revision: int
    tensors: list[OfferedTensor] | None
    probe: Floats | None


class Fill(Message):
    """`pieces` is row-major [n, 6]: tensor, offset in it, length, staging offset, key, position."""

    version: int
    bucket: int
    pieces: NDArray[np.uint64]
    digest: bool


class Filled(Message):
    digests: NDArray[np.uint64]
