#pragma once

#include <filesystem>
#include <optional>

#include "coordinator/job/job.hpp"
#include "coordinator/run/journal.hpp"

namespace baton::coordinator {

/// What earlier runs have left in a folder.
struct EarlierRun {
  /// For format 1, what its files tell: no digests, and no checkpoint.
  Journal journal;
  bool is_format_one = false;
  /// Without a step or a checkpoint, any job may take the folder.
  bool has_steps = false;
};

/// Nothing without a run.json. Throws BadFolder if that is damaged or of a newer format.
std::optional<int> format_of(const std::filesystem::path& run_dir);

/// Nothing for a folder that no run has used. Throws BadFolder if running in it could lose something.
std::optional<EarlierRun> find_earlier_run(const job::Job& job);

/// Reads the groups that the journal's checkpoint carries into it. Throws BadFolder unless it is whole.
void load_checkpoint(const job::Job& job, Journal& journal);

}  // namespace baton::coordinator
