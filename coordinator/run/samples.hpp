#pragma once

#include <filesystem>

#include "protocol/vocabulary.hpp"

namespace baton::coordinator {

/// Moves the samples of step `first` and later, and of the evaluations of those versions, to
/// samples/rolled-back. They are kept, as one of them may be why the job went back.
void set_samples_aside(const std::filesystem::path& run_dir, protocol::Version first);

}  // namespace baton::coordinator
