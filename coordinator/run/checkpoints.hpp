#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/history.hpp"
#include "coordinator/job/job.hpp"

// The folders in which the trainer saves its state. Only the journal says which of them is whole.
namespace baton::coordinator {

/// Whole or not.
std::vector<std::filesystem::path> checkpoint_folders(const job::Job& job);

void make_empty_checkpoint_folder(const job::Job& job, protocol::Version version);

/// Names the first file that is missing or of the wrong size.
std::optional<std::string> damage_to(const job::Job& job, const core::Checkpoint& checkpoint);

/// Syncs the folders that lead to the files. The trainer has synced the files themselves.
void sync_checkpoint_folders(const job::Job& job, const core::Checkpoint& checkpoint);

/// What cannot be removed now, such as a file that is open over NFS, is left for the next call.
void remove_checkpoints_except(const job::Job& job, const std::optional<core::Checkpoint>& kept);

}  // namespace baton::coordinator
