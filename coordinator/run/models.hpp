#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/job/job.hpp"

// The trained model in a run folder, and its quantized form.
namespace baton::coordinator {

/// Those of the two that exist.
std::vector<std::filesystem::path> saved_models(const job::Job& job);

bool holds_model(const std::filesystem::path& folder);

/// Syncs the saved models, and returns their files' names within the run folder.
std::vector<std::string> sync_models(const job::Job& job);

/// Renames the saved models after their last step, so that none is lost or taken for a later one. Returns
/// the new names.
std::vector<std::filesystem::path> set_models_aside(const job::Job& job, int step);

}  // namespace baton::coordinator
