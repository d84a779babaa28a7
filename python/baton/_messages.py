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
RewardOutcome = Literal["scored", "none", "not_finite", "error", "timeout"]
MoeLayout = Literal["canonical", "transposed", "blocked"]

# In `Sample.versions`, for a token that a rollout function put in and no engine sampled.
NOT_SAMPLED = -1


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


class IntScheme(Struct, tag="int", tag_field="kind"):
    """The pack-quantized format of compressed-tensors. Without a group size, a row has one scale."""

    bits: int
    group_size: int | None
    symmetric: bool


class Fp8Scheme(Struct, tag="fp8", tag_field="kind"):
    """Without a block, a tensor has one scale."""

    block: tuple[int, int] | None
    ue8m0: bool


Scheme = IntScheme | Fp8Scheme


class ParameterSpec(Struct):
    """One storage of the model in memory, unquantized. Its tensors tile it in order.

    With a `scheme`, its tensors are matrices of one shape, named `*.weight`, and each is quantized alone.
    """

    name: str
    dtype: str
    shape: list[int]
    role: Literal["plain", "w13", "w2"]
    aliases: list[str]
    tensors: list[TensorSpec]
    scheme: Scheme | None = None


class Architecture(Struct):
    """What cutting a model needs to know beside its shapes. A count that does not apply is 0."""

    attention_heads: int
    kv_heads: int
    moe_layers: list[int]


class Manifest(Struct):
    parameters: list[ParameterSpec]
    architecture: Architecture | None = None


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
    more: bool = False


class Samples(Message):
    samples: list[Sample]


# The task


class Prepare(Message):
    job: dict[str, Any]


class Input(Struct):
    """A digest of what a job key points to, by which a resume tells that it has changed."""

    key: str
    digest: str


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
    train_folder: str | None = None
    inputs: list[Input] | None = None
    plugins: str | None = None
    eval_rows: list[int] | None = None


class Describe(Message):
    job: dict[str, Any]


class Described(Message):
    manifest: Manifest
    quantization_config: dict[str, Any] | None
    kv_bytes_per_token: int
    gpu_memory: list[int]


class TakePrompts(Message):
    position: int
    count: int
    eval_set: int | None = None


class Prompt(Struct):
    row: int
    tokens: Tokens


class Prompts(Message):
    prompts: list[Prompt]


class Score(Message):
    samples: list[Sample]
    eval_set: int | None = None
    notes: list[str] | None = None
    version: int | None = None


class Scores(Message):
    rewards: list[float]
    outcomes: list[RewardOutcome] | None = None
    cause: str | None = None
    filtered: bool = False
    metrics: dict[str, float | None] | None = None


class PhaseStarted(Message):
    version: int
    phase: str


class TakeTurn(Message):
    sample: Sample
    eval_set: int | None = None


class TurnTaken(Message):
    tokens: Tokens
    finish: Finish
    max_new_tokens: int | None = None
    stop_tokens: list[int] | None = None
    note: str | None = None


class CancelSamples(Message):
    ids: list[int]


class ScoredGroup(Struct):
    samples: list[Sample]
    scores: Scores


class SaveSamples(Message):
    file: str
    step: int
    groups: list[ScoredGroup]
    eval_set: int | None = None


# The engine


class Parallel(Struct):
    """With a size S, rank r holds piece r mod S, and its group is the ranks with the same r div S."""

    ranks: int
    tp: int
    ep: int
    mlp_tp: int
    o_proj_tp: int
    lm_head_tp: int
    embedding_tp: int
    expert_placement: Literal["linear", "round_robin"]


class Cut(Struct):
    """The output (rows) or input (columns) features that a rank holds. They may be none.

    Of fused experts it holds them of every expert, and in `w13` of the gate and of the up projection alike.
    """

    group: Literal["tp", "mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp"]
    axis: Literal["rows", "columns"]
    start: int
    size: int


class StoredArray(Struct):
    offset: int
    dtype: str
    shape: list[int]


class HeldParameter(Struct):
    """A rank's part of a parameter. `shape` is that part's, unquantized.

    `arrays` has the key "weight" alone, or with a scheme the keys of `baton.kernels`' result. Then each array
    stacks the parameter's tensors on a first axis: the payload those of the rank's experts, and the others
    those of all experts. Once finalized, each matrix of `weight_packed` lies transposed.
    """

    name: str
    aliases: list[str]
    dtype: str
    shape: list[int]
    role: Literal["plain", "w13", "w2"]
    scheme: Scheme | None
    cut: Cut | None
    arrays: dict[str, StoredArray]


class Shard(Struct):
    """One rank's part of an engine. `experts` ascend, and are the same in each MoE layer."""

    rank: int
    parallel: Parallel
    experts: list[int]
    parameters: list[HeldParameter]


class LoadModel(Message):
    """Without a `shard`, the engine is one unquantized rank, with parameter i at `offsets[i]`."""

    model_folder: str
    dtype: str
    device: str
    moe_layout: MoeLayout
    max_batch: int
    manifest: Manifest
    offsets: list[int]
    memory_socket: str
    shard: Shard | None = None
    rendezvous: str | None = None
    startup_timeout_s: float | None = None
    timeout_s: float | None = None


class PauseGeneration(Message):
    version: int
    abort: bool = False


class Flush(Message):
    pass


class ContinueGeneration(Message):
    version: int


class ProbeArena(Message):
    arena: int
    text: Logprobs


class SwapArena(Message):
    version: int
    arena: int


class Swapped(Message):
    version: int
    seconds: float
    recomputed_tokens: int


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
    served_folder: str | None = None
    quantization_config: dict[str, Any] | None = None
    checkpoint: str | None = None
    worker: str | None = None
    stop_tokens: list[int] | None = None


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


class Fingerprint(Struct):
    """Ranks that agree on `tensors`, a hash of names and parts, must agree on `values`, their digest."""

    tensors: int
    values: int


class Publish(Message):
    version: int
    metrics: dict[str, float | None] = field(default_factory=dict)
    fingerprints: list[Fingerprint] | None = None
    saves_checkpoints: bool = False
    republishes: bool = False


class SaveCheckpoint(Message):
    version: int
    folder: str


class StoredFile(Struct):
    name: str
    bytes: int


class CheckpointSaved(Message):
    """The files that the rank has written and synced."""

    files: list[StoredFile]


class Republish(Message):
    version: int


class GivingUp(Message):
    """A notice from a rank that is about to exit. With `bad_input`, no restart would help."""

    message: str
    bad_input: bool = False


class Leave(Message):
    pass


class UpdateWeights(Message):
    version: int


class Updated(Message):
    digest: int | None = None
    traffic: dict[str, int] | None = None


class Status(Message):
    pass


class ServiceStatus(Message):
    """`obstacle` is why `generate` would be refused, and `engines` has the state of each."""

    gate_open: bool
    asleep: list[Tag]
    engines: list[str]
    version: int | None = None
    phase: str | None = None
    obstacle: str | None = None


class OfferWeights(Message):
    version: int
    memory_socket: str
    known_revision: int | None = None


class Part(Struct):
    """A box within a tensor, which lies row-major in memory of its own."""

    offsets: list[int]
    shape: list[int]


class SharedPlace(Struct):
    file: str
    inode: int
    offset: int


class OfferedTensor(Struct):
    """`shape` is the whole tensor's, also where the rank holds only a `part`."""

    name: str
    dtype: str
    shape: list[int]
    same_as: int | None = None
    part: Part | None = None
    place: SharedPlace | None = None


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


class DigestPieces(Message):
    fill: Fill


class Filled(Message):
    digests: NDArray[np.uint64]
