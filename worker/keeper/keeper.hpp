#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "protocol/time.hpp"

namespace baton::worker {

struct JoinOptions {
  /// A run folder, or a copy of its invitation.
  std::filesystem::path job;
  std::optional<int> device;
  /// Its place among the tasks of the job's own srun. A signal then means the end of the whole job.
  std::optional<int> slurm_task;
  std::string host;
  /// For the job to appear.
  protocol::Duration wait{};
  bool shares_gpu = false;
};

/// `baton-worker --join`: starts and ends one device's worker as the coordinator says, and ends it unasked
/// once the coordinator is not heard. Returns when the job is over, or on a signal. Throws
/// std::invalid_argument if it cannot join, and another exception if it has lost the job for good.
void keep(const JoinOptions& options);

}  // namespace baton::worker
