#pragma once

#include <filesystem>
#include <optional>

#include "coordinator/core/records.hpp"

namespace baton::coordinator {

/// Where events.jsonl leaves a job.
struct LogSummary {
  /// The last step that counts.
  int step = 0;
  /// The step of the last checkpoint, or 0.
  int checkpoint = 0;
  /// Set if the last row is an `end`.
  std::optional<core::End> end;
};

LogSummary summarize_log(const std::filesystem::path& run_dir);

}  // namespace baton::coordinator
