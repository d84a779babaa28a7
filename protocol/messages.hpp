#pragma once

// The wire's messages, as docs/protocol.md defines them. A message's type is its name in snake case.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/vocabulary.hpp"

namespace baton::protocol {

/// Travels as a raw frame.
template <class T>
struct Array : std::vector<T> {
  using std::vector<T>::vector;
};

/// A JSON value whose meaning belongs to another layer.
struct Json {
  std::string text = "null";
};

using Tokens = Array<std::int32_t>;

BOOST_DEFINE_ENUM_CLASS(ErrorCode, malformed, refused, failed, bad_input)
BOOST_DEFINE_ENUM_CLASS(Finish, unfinished, stop, length, aborted)
BOOST_DEFINE_ENUM_CLASS(RewardOutcome, scored, none, not_finite, error, timeout)

using Metrics = std::map<std::string, std::optional<double>>;

/// In `Sample::versions`, for a token that a rollout function put in and no engine sampled.
inline constexpr std::int32_t kNotSampled = -1;

struct Ok {};
struct Error {
  ErrorCode code;
  std::string message;
  /// The job key that is to blame for bad input.
  std::optional<std::string> key;
};
/// Where a worker of a job across hosts is reached. No two incarnations have the same.
struct Address {
  int worker;
  std::string host;
  /// TCP, for other hosts.
  std::string endpoint;
  /// Of its Unix sockets, for its own host.
  std::string folder;

  bool operator==(const Address&) const = default;
};
struct Hello {
  PeerRole role;
  int index;
  /// From a worker of a job across hosts. A keeper's has only the host.
  std::optional<Address> address;
};

// Rollouts

struct Sample {
  std::uint64_t id;
  std::uint64_t row;
  std::uint64_t seed;
  Tokens prompt;
  Tokens response;
  Array<float> logprobs;
  Array<std::int32_t> versions;
  Finish finish;

  bool operator==(const Sample&) const = default;
};
struct Sampling {
  int max_new_tokens;
  double temperature;
  double top_p;
  std::vector<std::int32_t> stop_tokens;
};
struct Generate {
  std::vector<Sample> samples;
  Sampling sampling;
  /// Another request follows at once. The built-in engine admits them together, when the last has come.
  bool more = false;
};
struct Samples {
  std::vector<Sample> samples;
};
struct Logprobs {
  Tokens tokens;
  Tokens candidates;
};
struct LogprobValues {
  Array<float> values;
};

// The task

struct Prepare {
  Json job;
};
/// A digest of what a job key points to, by which a resume tells that it has changed.
struct Input {
  std::string key;
  std::string digest;

  bool operator==(const Input&) const = default;
};
struct Prepared {
  std::string model_folder;
  Json manifest;
  Json quantization_config;
  std::uint64_t rows;
  std::uint64_t longest_prompt;
  std::vector<std::int32_t> stop_tokens;
  std::uint64_t kv_bytes_per_token;
  Logprobs probe;
  std::vector<std::uint64_t> gpu_memory;
  /// Of model.train_path.
  std::optional<std::string> train_folder;
  std::optional<std::vector<Input>> inputs;
  /// The folder of the modules that Baton adds to a server's Python path.
  std::optional<std::string> plugins;
  /// Of each set in eval.sets.
  std::optional<std::vector<std::uint64_t>> eval_rows;
};
struct Describe {
  Json job;
};
struct Described {
  Json manifest;
  Json quantization_config;
  std::uint64_t kv_bytes_per_token;
  std::vector<std::uint64_t> gpu_memory;
};
struct TakePrompts {
  std::uint64_t position;
  int count;
  /// Here and below, an index into eval.sets in place of the training data. There a position is a row.
  std::optional<int> eval_set;
};
struct Prompt {
  std::uint64_t row;
  Tokens tokens;
};
struct Prompts {
  std::vector<Prompt> prompts;
};
/// One whole group.
struct Score {
  std::vector<Sample> samples;
  std::optional<int> eval_set;
  /// Each sample's from TurnTaken, if the job has a rollout function.
  std::optional<std::vector<std::string>> notes;
  /// The version that the engines serve.
  std::optional<Version> version;
};
struct Scores {
  /// 0 for a sample that is not `scored`.
  std::vector<double> rewards;
  /// Absent if all are `scored`.
  std::optional<std::vector<RewardOutcome>> outcomes;
  /// What went wrong with the first sample that is not.
  std::optional<std::string> cause;
  /// rollout.filter would drop the group.
  bool filtered = false;
  /// The group's means of each function's own value, and of the extras that it returned.
  std::optional<Metrics> metrics;

  RewardOutcome outcome_of(std::size_t sample) const {
    return outcomes ? (*outcomes)[sample] : RewardOutcome::scored;
  }
};
/// Runs the rollout function until it asks for tokens or returns. It starts anew for an `unfinished` sample,
/// which has no response. Otherwise the response ends with the tokens that it last asked for.
struct TakeTurn {
  Sample sample;
  std::optional<int> eval_set;
};
struct TurnTaken {
  /// To append to the response, as not sampled.
  Tokens tokens;
  /// `unfinished` asks for more tokens. Otherwise the function has returned.
  Finish finish;
  /// For the next turn alone. With all else in the response, they are within rollout.max_new_tokens.
  std::optional<int> max_new_tokens;
  std::optional<std::vector<std::int32_t>> stop_tokens;
  /// Whatever the task process needs to score the sample. The coordinator only keeps it.
  std::optional<std::string> note;
};
/// Ends the rollout functions and the rewards that run for these samples. Their requests get an error.
struct CancelSamples {
  std::vector<std::uint64_t> ids;
};
struct ScoredGroup {
  std::vector<Sample> samples;
  Scores scores;
};
struct SaveSamples {
  std::string file;
  int step;
  std::optional<int> eval_set;
  std::vector<ScoredGroup> groups;
};

/// A group that a checkpoint keeps for a later step. Its rewards are computed again.
struct CarriedGroup {
  /// In the data's stream.
  std::uint64_t position;
  /// No token of it is older. Absent until it has been given to an engine.
  std::optional<Version> begun;
  /// How many steps were filled without it, under max_staleness 0.
  int passes;
  std::vector<Sample> samples;
  std::vector<std::string> notes;

  bool operator==(const CarriedGroup&) const = default;
};
/// Goes to a checkpoint's file, and never to a peer.
struct CarriedGroups {
  std::vector<CarriedGroup> groups;
};

// The worker and its engine

/// A worker's place in an engine of several ranks, whose workers have consecutive indices.
struct EngineRank {
  int rank;
  /// The job's engine.parallel, with every size filled in.
  Json parallel;
  /// A path for a file store, which only this engine's ranks share.
  std::string rendezvous;
  /// How long the ranks wait for each other there.
  double startup_timeout_s;
};
/// An engine that is a program of its own, which one worker drives over HTTP for all its devices.
struct Server {
  std::string kind;
  std::string python;
  std::string plugins;
  /// Of a server that is running already. Otherwise the worker launches one.
  std::optional<std::string> url;
  /// The job's engine.options, engine.transport with `auto` decided, and engine.parallel.
  Json options;
  std::string transport;
  Json parallel;
  std::vector<std::string> devices;
  /// The most tokens in a sequence, and what the KV cache may take: in tokens, and in bytes on each device.
  std::uint64_t context;
  std::uint64_t kv_tokens;
  std::uint64_t kv_bytes;
  /// Whether it must be able to give its memory back.
  bool sleeps;
  /// The file that takes its output.
  std::string log;
};
/// Weights reach an engine from other devices through mirrors.
struct Streaming {
  /// Any worker below this number may ask for this one's mirrors.
  int workers;
};
struct Start {
  std::string device;
  int threads;
  std::string python;
  std::string spill_folder;
  std::string model_folder;
  std::string dtype;
  Json manifest;
  Json quantization_config;
  std::string moe_layout;
  int max_batch;
  bool asleep;
  std::uint64_t bucket_bytes;
  double timeout_s;
  bool digest;
  std::optional<Logprobs> probe;
  double probe_tolerance;
  std::vector<Fault> faults;
  /// A worker has an engine, a trainer rank or both.
  bool engine;
  std::optional<int> trainer;
  /// The worker that an engine's weights come from, if the trainer is on another device.
  std::optional<int> source;
  /// The workers that may ask this one for its trainer's weights or its engine's scales.
  std::vector<int> feeds;
  /// Empty if something else starts the trainer.
  std::vector<std::string> trainer_command;
  std::string trainer_directory;
  std::optional<EngineRank> engine_rank;
  /// The other workers with a trainer rank, which an engine asks for what its first source lacks.
  std::optional<std::vector<int>> other_sources;
  std::optional<Server> server;
  std::optional<Streaming> streaming;
  /// The engine has two arenas. An update goes to the one that it is not generating from.
  bool shadow = false;
};
/// Answered once the engine's process is gone and its memory is free, whatever it was doing.
struct StopEngine {};
/// After StopEngine. The new engine has both tags asleep.
struct StartEngine {
  /// A fresh one, for an engine of several ranks.
  std::optional<std::string> rendezvous;
  std::vector<Fault> faults;
};
/// A notice, for the worker's engine or trainer rank.
struct Strike {
  PeerRole role;
  Blow blow;
};
struct LoadModel {
  std::string model_folder;
  std::string dtype;
  std::string device;
  std::string moe_layout;
  int max_batch;
  Json manifest;
  std::vector<std::uint64_t> offsets;
  std::string memory_socket;
  std::optional<Json> shard;
  std::optional<std::string> rendezvous;
  std::optional<double> startup_timeout_s;
  std::optional<double> timeout_s;
};
struct PauseGeneration {
  Version version;
  bool abort;
};
struct Flush {};
/// As Logprobs, on arena 0 or 1, between two decoding steps on the one that is served.
struct ProbeArena {
  int arena;
  Logprobs text;
};
/// As ContinueGeneration, on that arena from the next decoding step on. It needs no pause.
struct SwapArena {
  Version version;
  int arena;
};
/// The engine's answer, which its worker passes on as a notice.
struct Swapped {
  Version version;
  /// For which the engine stood still.
  double seconds;
  /// Of the samples in flight, whose KV cache the new weights must compute again.
  std::uint64_t recomputed_tokens;
};
/// Comes between two attempts at an update in the shadow, as a pause does otherwise.
struct DropShadow {};
/// How one update's weights come to a worker of a job across hosts.
struct Itinerary {
  /// Grows each time that the trainers are read. Mirrors know their contents by it.
  std::uint64_t round;
  /// False for a newcomer between updates, when only the mirrors have the weights.
  bool from_trainers;
  /// Where weights are streamed: the worker that keeps this host's mirrors, then the one that feeds it, and
  /// so on. The last is fed by the trainers' workers.
  std::vector<int> relays;
  /// Those that the worker needs, and has not been told.
  std::vector<Address> addresses;
};
struct UpdateWeights {
  Version version;
  std::optional<Itinerary> itinerary;
};
/// The bytes of one copy, counted as they were read and written. Experts are the routed ones.
struct Traffic {
  std::uint64_t read;
  std::uint64_t experts_read;
  std::uint64_t expert_payload_written;
  /// With zero points and shapes.
  std::uint64_t expert_scales_written;
};
/// What came to a host's mirrors from other hosts. Each chunk is counted by one of the workers there.
struct Streamed {
  std::uint64_t bytes;
  /// What they would have been with no deltas.
  std::uint64_t full_bytes;
};
struct Updated {
  std::optional<std::uint64_t> digest;
  std::optional<Traffic> traffic;
  std::optional<Streamed> streamed;
};
struct ContinueGeneration {
  Version version;
};
struct Sleep {
  Version version;
  std::vector<Tag> tags;
  bool keep_weights;
};
struct WakeUp {
  Version version;
  std::vector<Tag> tags;
};
struct Status {};
struct WorkerStatus {
  bool gate_open;
  std::optional<Version> version;
  std::optional<Phase> phase;
  std::vector<Tag> asleep;
};

/// What `baton serve` answers `status` with.
struct ServiceStatus {
  bool gate_open;
  std::optional<Version> version;
  std::optional<Phase> phase;
  std::vector<Tag> asleep;
  /// Why `generate` would be refused.
  std::optional<std::string> obstacle;
  /// The state of each.
  std::vector<std::string> engines;
};

// A worker's notices

struct PhaseStarted {
  Version version;
  Phase phase;
};
struct PhaseEnded {
  Version version;
  Phase phase;
  PhaseStatus status;
  double seconds;
};
struct FaultFired {
  Fault fault;
};
struct ProcessExited {
  PeerRole role;
  bool clean;
  std::string how;
  /// By a signal.
  bool killed;
};

// The trainer

struct Welcome {
  Json job;
  int ranks;
  std::string device;
  Version version;
  std::string model_folder;
  Json manifest;
  std::optional<Logprobs> probe;
  std::string rendezvous;
  /// Of model.path, where model.train_path has taken its place in `model_folder`.
  std::optional<std::string> served_folder;
  std::optional<Json> quantization_config;
  /// The folder to restore from, where `version` is not 0.
  std::optional<std::string> checkpoint;
  /// From `baton serve`: the endpoint of this rank's worker, and the tokens that end an answer.
  std::optional<std::string> worker;
  std::optional<std::vector<std::int32_t>> stop_tokens;
};
struct NextBatch {};
struct Group {
  std::vector<Sample> samples;
  std::vector<double> rewards;
};
struct Batch {
  int step;
  std::vector<Group> groups;
  double temperature;
  std::string logprob_convention;
};
struct Finished {
  std::string output_folder;
};
/// Ranks that agree on `tensors`, a hash of names and parts, must agree on `values`, their digest.
struct Fingerprint {
  std::uint64_t tensors;
  std::uint64_t values;
};
struct Publish {
  Version version;
  Metrics metrics;
  std::optional<std::vector<Fingerprint>> fingerprints;
  /// Whether the rank serves SaveCheckpoint, and Republish.
  bool saves_checkpoints;
  bool republishes;
};
struct SaveCheckpoint {
  Version version;
  std::string folder;
};
struct StoredFile {
  /// Within the checkpoint's folder.
  std::string name;
  std::uint64_t bytes;

  bool operator==(const StoredFile&) const = default;
};
/// The files that the rank has written and synced.
struct CheckpointSaved {
  std::vector<StoredFile> files;
};
/// Asks a rank to serve its last published version to the workers again.
struct Republish {
  Version version;
};
/// A notice from a rank that is about to exit with an error.
struct GivingUp {
  std::string message;
  /// No restart would help, as with a damaged checkpoint.
  bool bad_input;
};
struct Leave {};
struct OfferWeights {
  Version version;
  std::string memory_socket;
  std::optional<std::uint64_t> known_revision;
};
struct Part {
  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> shape;
};
/// Where a tensor lies in memory that its trainer shares.
struct SharedPlace {
  std::string file;
  /// Tells that file from whatever else has the path, as in another container.
  std::uint64_t inode;
  std::uint64_t offset;
};
struct OfferedTensor {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::optional<std::uint64_t> same_as;
  std::optional<Part> part;
  std::optional<SharedPlace> place;
};
struct Offer {
  std::uint64_t revision;
  std::optional<std::vector<OfferedTensor>> tensors;
  std::optional<Array<float>> probe;
};
struct Fill {
  Version version;
  std::uint64_t bucket;
  Array<std::uint64_t> pieces;
  bool digest;
};
/// As Fill, with nothing to copy: the worker reads the pieces where they lie.
struct DigestPieces {
  Fill fill;
};
struct Filled {
  Array<std::uint64_t> digests;
};

// Between workers, beside OfferWeights and Fill

struct OpenTransport {
  std::string ticket;
};
/// As Fill, from the arrays of scales that all ranks of an engine hold.
struct FillScales {
  Fill fill;
};

// To a worker that keeps mirrors. A mirror is known by `source`, the worker of its trainer rank.

/// Answered with the trainer's Offer, in the dtypes that the engines serve.
struct OfferMirror {
  int source;
  std::uint64_t round;
  bool from_trainers;
  /// Whom the mirror is fed by, then whom that one is, and so on to `source`. Empty for `source` itself.
  std::vector<Address> upstream;
  Version version;
  std::optional<std::uint64_t> known_revision;
};
/// From the same host. Answered once the mirror's memory has these chunks of the round.
struct HoldChunks {
  int source;
  std::uint64_t round;
  Array<std::uint64_t> chunks;
};
struct ChunksHeld {
  Array<std::uint64_t> digests;
  Streamed streamed;
};
/// What a mirror holds of one chunk.
struct ChunkBase {
  Version version;
  std::uint64_t digest;

  bool operator==(const ChunkBase&) const = default;
};
/// From another host.
struct SendChunk {
  int source;
  std::uint64_t round;
  std::uint64_t chunk;
  std::optional<ChunkBase> base;
};
struct Chunk {
  /// Of the whole chunk, as the trainer's worker made it.
  std::uint64_t digest;
  /// Set if `words` is a delta.
  std::optional<ChunkBase> base;
  Array<std::uint64_t> words;
};

// Between the coordinator and a keeper, beside Hello, Strike, ProcessExited and Leave

/// The answer renews the keeper's lease.
struct Heartbeat {};
/// A notice.
struct StartWorker {};
/// Answered once the worker and all its descendants are gone.
struct StopWorker {};
/// A notice from a keeper that got a signal to end.
struct Leaving {
  /// It is Slurm that ends it, and so the whole job.
  bool preempted;
};

using Message =
    std::variant<Ok, Error, Hello, Generate, Samples, Logprobs, LogprobValues, Prepare, Prepared, TakePrompts,
                 Prompts, Score, Scores, Start, LoadModel, PauseGeneration, Flush, UpdateWeights, Updated,
                 ContinueGeneration, Sleep, WakeUp, Status, WorkerStatus, PhaseStarted, PhaseEnded,
                 FaultFired, ProcessExited, Welcome, NextBatch, Batch, Finished, Publish, Leave, OfferWeights,
                 Offer, Fill, Filled, OpenTransport, FillScales, Describe, Described, StopEngine, StartEngine,
                 Strike, SaveCheckpoint, CheckpointSaved, Republish, GivingUp, ServiceStatus, TakeTurn,
                 TurnTaken, CancelSamples, SaveSamples, CarriedGroups, OfferMirror, HoldChunks, ChunksHeld,
                 SendChunk, Chunk, Heartbeat, StartWorker, StopWorker, Leaving, ProbeArena, SwapArena,
                 Swapped, DropShadow, DigestPieces>;

}  // namespace baton::protocol
