#pragma once

#include <filesystem>
#include <string>

namespace baton::coordinator {

/// What `baton status` prints. It takes no lock and writes nothing. Throws job::BadInput for a bad folder.
std::string status_report(const std::filesystem::path& run_dir, bool as_json);
/// Its JSON without the workers, and with only the first few waits.
std::string status_summary(const std::filesystem::path& run_dir);

}  // namespace baton::coordinator
