#pragma once

// Judges a job by its records alone, so that simulated and real runs are held to the same promises.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/records.hpp"

namespace baton::invariants {

BOOST_DEFINE_ENUM_CLASS(Promise, gate, lease, each_prompt_once, staleness, step_order)

struct Violation {
  Promise promise;
  std::string detail;

  /// Such as "gate: engine 0 gave samples while the gate of worker 1 was shut".
  std::string describe() const;
};

/// Nothing, if every promise has held.
using Verdict = std::optional<Violation>;

/// What the records do not say about their job.
struct Facts {
  int steps;
  int prompts_per_step;
  /// The length of an epoch.
  std::uint64_t data_rows;
  int engine_ranks = 1;
  bool offload = false;
  /// By how many versions a token may lag behind the weights that train on it.
  int max_staleness = 0;
  /// Whether each engine has one worker, on the first of its devices.
  bool servers = false;
};

/// Takes the records of all of a job's runs, in order. Its verdicts mean nothing after the first violation.
class Checker {
 public:
  explicit Checker(const Facts& facts) : facts_(facts) {}

  /// A run starts, and the steps above `version` no longer count.
  [[nodiscard]] Verdict start(protocol::Version version);
  [[nodiscard]] Verdict check(const core::Record& record);

  /// The rows of the steps that count, in the order in which they were trained.
  std::vector<std::uint64_t> committed_rows() const;

 private:
  /// What a worker's phases have shown since its engine was last in doubt.
  struct Rank {
    std::optional<protocol::Version> copied;
    std::optional<protocol::Version> verified;
    bool gate_open = false;
  };

  Verdict on(const core::PhaseRecord& record);
  Verdict on(const core::SamplesRecord& record);
  Verdict on(const core::LeaseRecord& record);
  Verdict on(const core::RecoveryRecord& record);
  Verdict on(const core::StepRecord& record);
  Verdict on(const core::Checkpoint& record);
  Verdict on(const core::End& record) const;

  Verdict check_gates(const core::SamplesRecord& record);
  Verdict check_turn(int step, std::int32_t oldest_version, std::int32_t newest_version) const;
  Verdict extend_stream(const core::StepRecord& record);
  void return_to(int step);
  std::size_t position() const;

  Facts facts_;
  std::map<int, Rank> ranks_;
  int step_ = 0;
  int checkpoint_ = 0;
  /// The rows that engines have answered for the next step.
  std::vector<std::uint64_t> sampled_;
  /// Every row trained so far, by position. It outlasts a roll-back, after which the same rows must come.
  std::vector<std::uint64_t> stream_;
};

}  // namespace baton::invariants
