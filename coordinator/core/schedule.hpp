#pragma once

#include "coordinator/core/hardware.hpp"
#include "coordinator/core/memory_plan.hpp"

namespace baton::core {

/// Whether routing and admission depend on sample ids alone, which makes a run reproducible bit for bit.
inline bool is_plain(const job::Job& job, const Hardware& hardware) {
  return !hardware.on_gpus && job.groups_in_flight() == job.rollout.prompts &&
         job.schedule.max_staleness == 0 && !job.rollout.filter && !job.rollout.has_turns;
}

inline bool generates_while_training(const job::Job& job, const Placement& placement,
                                     const MemoryPlan& memory) {
  return job.schedule.max_staleness > 0 && placement.is_separate() && !memory.offload;
}

}  // namespace baton::core
