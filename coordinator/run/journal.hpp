#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/history.hpp"
#include "coordinator/run/carried.hpp"

namespace baton::coordinator {

/// What a run folder must remember. Where the logs say otherwise, this counts.
struct Journal {
  /// The last run's job, as in resolved.yaml, with its schedule.steps and the digests of what it read.
  std::string job;
  int steps = 0;
  std::vector<protocol::Input> inputs;
  core::History history;
  /// The size of events.jsonl when the checkpoint was committed, which is where its row belongs.
  std::uint64_t checkpoint_row_at = 0;
  /// Within the run folder. Empty until the job is done.
  std::vector<std::string> model_files;
  /// Of the file that has the checkpoint's `carried`, if it has any.
  std::optional<Seal> carried;

  int checkpoint_step() const { return history.checkpoint ? format_as(history.checkpoint->version) : 0; }
  bool is_done() const { return !model_files.empty(); }
};

/// Leaves the checkpoint's `carried` empty. Throws BadFolder if it is damaged.
Journal read_journal(const std::filesystem::path& run_dir);

/// One transaction, which is on the disk when this returns.
void write_journal(const std::filesystem::path& run_dir, const Journal& journal);

}  // namespace baton::coordinator
