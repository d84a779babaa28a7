#pragma once

#include <filesystem>

namespace baton::coordinator {

/// Writes a job that is ready to run. Throws job::BadInput, and never replaces a file.
void write_starter(const std::filesystem::path& folder);

}  // namespace baton::coordinator
