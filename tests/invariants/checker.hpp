#pragma once

// Judges a job by its records alone, so that simulated and real runs are held to the same promises.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/invariants/stream.hpp"

namespace baton::invariants {

/// Takes the records of all of a job's runs, in order. Its verdicts mean nothing after the first violation.
class Checker {
 public:
  explicit Checker(const Facts& facts) : facts_(facts), stream_(facts) {}

  /// A run starts, and the steps above `version` no longer count.
  [[nodiscard]] Verdict start(protocol::Version version);
  [[nodiscard]] Verdict check(const core::Record& record);

  /// The rows that were trained in steps that count, by position.
  std::map<std::uint64_t, std::uint64_t> committed() const { return stream_.trained(); }

 private:
  /// What a worker's phases have shown since its engine was last in doubt.
  struct Rank {
    std::optional<protocol::Version> copied;
    std::optional<protocol::Version> verified;
    bool gate_open = false;
    /// What its gate last opened for. Samples that were cut short come back after it has shut.
    std::optional<protocol::Version> served;
  };

  Verdict on(const core::PhaseRecord& record);
  Verdict on(const core::SamplesRecord& record);
  Verdict on(const core::LeaseRecord& record);
  Verdict on(const core::RecoveryRecord& record);
  Verdict on(const core::StepRecord& record);
  Verdict on(const core::FilteredRecord& record);
  Verdict on(const core::EvalRecord& record) const;
  Verdict on(const core::Checkpoint& record);
  Verdict on(const core::End& record) const;

  Verdict check_gates(const core::SamplesRecord& record);
  Verdict check_turn(int step, std::int32_t oldest_version, std::int32_t newest_version) const;
  void return_to(int step);

  Facts facts_;
  std::map<int, Rank> ranks_;
  /// The versions that each worker has verified and then opened its gate for, since its engine was lost.
  std::map<int, std::set<protocol::Version>> opened_;
  int step_ = 0;
  int checkpoint_ = 0;
  /// The rows that engines have answered for the next step, in the plain schedule.
  std::vector<std::uint64_t> sampled_;
  Stream stream_;
};

}  // namespace baton::invariants
