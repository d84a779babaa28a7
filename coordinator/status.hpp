#pragma once

#include <filesystem>
#include <string>

namespace baton::coordinator {

/// What `baton status` prints. It takes no lock and writes nothing. Throws job::BadInput for a bad folder.
std::string status_report(const std::filesystem::path& run_dir, bool as_json);

}  // namespace baton::coordinator
