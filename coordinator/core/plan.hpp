#pragma once

#include "coordinator/core/hardware.hpp"
#include "coordinator/core/memory_plan.hpp"

namespace baton::core {

/// Every decision about who holds what. `baton plan` prints it, and `baton run` sets a job up from it.
struct Plan {
  Model model;
  Placement placement;
  Hardware hardware;
  std::uint64_t bucket_bytes;
  EnginePlan engine;
  /// On a device: for one token, and for one of each sequence in a full batch.
  std::uint64_t kv_bytes_per_token;
  std::uint64_t kv_bytes_per_position;
  /// The most tokens in a sequence.
  std::uint64_t context;
  MemoryPlan memory;
  /// The phases of an update that run.
  std::vector<protocol::Phase> lifecycle;
  /// The parts of verify that run.
  std::vector<std::string_view> checks;

  /// What all engines together take in one update.
  std::uint64_t bytes_from_trainer() const { return total(&RankPlan::bytes_from_trainer); }
  std::uint64_t bytes_from_siblings() const { return total(&RankPlan::bytes_from_siblings); }

 private:
  std::uint64_t total(std::uint64_t RankPlan::* bytes) const;
};

/// Throws job::BadInput for a job that no cluster could run. A lack of memory or of GPUs is no such case.
Plan make_plan(const job::LoadedJob& loaded, const protocol::Described& described,
               std::uint64_t longest_prompt, const Machine& machine);

}  // namespace baton::core
