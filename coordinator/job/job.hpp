#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/vocabulary.hpp"

namespace baton::job {

using Duration = std::chrono::milliseconds;
using Bytes = std::uint64_t;

/// Only a run needs data, a reward and steps.
enum class Purpose { run, plan, serve };

struct Model {
  std::string dtype;
};

struct Reward {
  Duration timeout;
  /// Each has the timeout to itself.
  int functions = 1;
};

/// What becomes of the groups that rollout.filter would drop.
struct Filter {
  /// In one step.
  int max_dropped;
  /// Past that the job stops, or else the step is filled with such groups.
  bool stops;
};

struct Rollout {
  int prompts;
  int samples_per_prompt;
  int max_new_tokens;
  double temperature;
  double top_p;
  Duration timeout;
  std::optional<int> max_prompt_tokens;
  /// Groups in flight beyond a step's own. Absent means as many as max_staleness allows.
  std::optional<int> oversample;
  std::optional<Filter> filter;
  /// Whether rollout.function decides each sample's turns.
  bool has_turns = false;
  bool saves_samples = false;
};

struct Eval {
  /// Their names. Empty for a job without evaluation.
  std::vector<std::string> sets;
  int every;
  int samples_per_prompt;
  double temperature;
  /// A sample passes with at least this.
  double pass_reward;
};

struct Schedule {
  int steps;
  int checkpoint_every;
  int max_staleness = 0;
};

enum class DeviceKind { automatic, cpu, cuda };
enum class Offload { automatic, always };
BOOST_DEFINE_ENUM_CLASS(Launcher, local, slurm, external)
BOOST_DEFINE_ENUM_CLASS(Transport, automatic, stream, nccl)

struct Cluster {
  /// The spare ones included.
  int devices;
  int devices_per_gpu;
  /// Absent when every device has both an engine and a trainer rank.
  std::optional<int> trainer_devices;
  DeviceKind device;
  Offload offload;
  /// Each device's budget. Absent means most of what the device has.
  std::optional<Bytes> memory;
  Duration startup_timeout;
  Launcher launcher = Launcher::local;
  /// For engines that may join later.
  int spare_devices = 0;
  /// Where the coordinator listens.
  std::optional<std::string> address;
  std::optional<int> port;
  Duration lease{};
  Transport transport = Transport::automatic;

  /// Whether workers are started by keepers, and reach the coordinator over TCP.
  bool is_networked() const { return launcher != Launcher::local || spare_devices > 0; }
};

struct Grpo {
  /// "replicated" or "fsdp2".
  std::string sharding;
  std::string optimizer;
  double kl_coefficient;
};

struct Trainer {
  /// Empty for the built-in trainer, which `grpo` then configures, or for one that connects to a service.
  std::vector<std::string> command;
  std::filesystem::path working_directory;
  Grpo grpo;
  Duration timeout;
  double logprob_alarm;
};

/// An engine that is a program of its own.
struct Server {
  /// "vllm" or "sglang".
  std::string kind;
  std::optional<std::string> python;
  std::optional<std::string> url;
  /// JSON text.
  std::string options;
  /// "auto", "disk" or "tensor".
  std::string transport;
  /// On each device. Absent means a full batch at full length.
  std::optional<Bytes> kv_cache;
};

struct Engine {
  /// "auto", "canonical", "transposed", "blocked" or "prefer_blocked".
  std::string moe_layout;
  int max_batch;
  /// JSON text, with every size filled in.
  std::string parallel;
  /// Absent for the built-in engine.
  std::optional<Server> server;
};

struct Update {
  Duration timeout;
  bool digest;
  bool probe;
  /// Absent means the value calibrated for the model's dtype.
  std::optional<double> probe_tolerance;
  /// Absent means the size tuned for the kind of device.
  std::optional<Bytes> bucket_size;
  /// A version is installed beside the one that is generating, and then swapped in.
  bool shadow = false;
};

struct Recovery {
  /// How often a failed update is sent again before its engine is restarted.
  int update_retries;
  /// For each engine, for the trainer and for the task process.
  int max_restarts;
  /// The job fails when fewer than this many are left unretired.
  int min_engines;
};

/// What the coordinator reads of a job. Python gets every key, as JSON.
struct Job {
  std::filesystem::path run_dir;
  std::uint64_t seed;
  Model model;
  Reward reward;
  Rollout rollout;
  Schedule schedule;
  Eval eval;
  Cluster cluster;
  Trainer trainer;
  Engine engine;
  Update update;
  /// Absent under `on_failure: halt`, where any failure ends the job.
  std::optional<Recovery> recovery;
  std::vector<protocol::Fault> faults;
  Purpose purpose = Purpose::run;

  /// The most groups that are between their first token and their step at any time.
  std::int64_t groups_in_flight() const {
    return rollout.prompts + (rollout.oversample ? *rollout.oversample
                                                 : std::int64_t{rollout.prompts} * schedule.max_staleness);
  }
  bool is_served() const { return purpose == Purpose::serve; }
  bool has_built_in_trainer() const { return trainer.command.empty() && !is_served(); }
};

}  // namespace baton::job
