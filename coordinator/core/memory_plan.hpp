#pragma once

#include <vector>

#include "coordinator/core/engine_plan.hpp"
#include "coordinator/core/leases.hpp"
#include "coordinator/core/placement.hpp"

namespace baton::core {

/// Consecutive devices that have the same roles.
struct DeviceGroup {
  int first;
  int count;
  /// What its roles can hold.
  Holdings holdings;
  Footprint footprint;
};

struct MemoryPlan {
  /// One where engine and trainer share devices, and otherwise the engines' and the trainer's.
  std::vector<DeviceGroup> groups;
  std::uint64_t budget;
  bool offload;
  /// Whether a user's trainer is counted at the least that it could need, as the estimate does not fit.
  bool trainer_at_floor;

  const Footprint& footprint_on(int device) const {
    return (device < groups.back().first ? groups.front() : groups.back()).footprint;
  }

  /// What a device holds at its fullest moment.
  Holdings peak_of(const DeviceGroup& group) const;
  std::uint64_t peak_bytes(const DeviceGroup& group) const { return group.footprint.of(peak_of(group)); }
  std::uint64_t shortfall(const DeviceGroup& group) const;
};

std::uint64_t choose_bucket_bytes(const job::Job& job, const Placement& placement, const Model& model,
                                  bool on_gpus);

std::uint64_t sequences_at_once(const job::Job& job, const Placement& placement);
std::uint64_t kv_bytes_on_a_device(const Model& model, const EnginePlan& engine, std::uint64_t whole_bytes);
std::uint64_t kv_cache_bytes(const job::Job& job, std::uint64_t bytes_per_position, std::uint64_t context);

/// It may fall short of the budget.
MemoryPlan plan_memory(const job::Job& job, const Placement& placement, const Model& model,
                       const EnginePlan& engine, std::uint64_t bucket_bytes, std::uint64_t kv_cache_bytes,
                       std::uint64_t budget);

}  // namespace baton::core
