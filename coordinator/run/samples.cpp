#include "coordinator/run/samples.hpp"

#include <charconv>
#include <optional>
#include <vector>

#include "coordinator/run/layout.hpp"

namespace baton::coordinator {
namespace {

/// Of step-N.jsonl or eval-N-SET-ROW.jsonl. Any other name is the user's.
std::optional<protocol::Version> version_of_samples(std::string_view name) {
  const bool of_step = name.starts_with("step-");
  if ((!of_step && !name.starts_with("eval-")) || !name.ends_with(".jsonl")) {
    return std::nullopt;
  }
  int version = 0;
  const char* const end = name.data() + name.size();
  const auto [next, error] = std::from_chars(name.data() + name.find('-') + 1, end, version);
  const std::string_view rest(next, end);
  if (error != std::errc() || !(of_step ? rest == ".jsonl" : rest.starts_with('-'))) {
    return std::nullopt;
  }
  return protocol::Version{version};
}

}  // namespace

void set_samples_aside(const std::filesystem::path& run_dir, protocol::Version first) {
  namespace fs = std::filesystem;
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(run_dir / kSamplesFolder, absent)) {
    if (version_of_samples(file.filename().string()) >= first) {
      files.push_back(file);
    }
  }
  const fs::path aside = run_dir / kSamplesFolder / kRolledBackFolder;
  for (const fs::path& file : files) {
    fs::create_directory(aside);
    fs::rename(file, aside / file.filename());
  }
}

}  // namespace baton::coordinator
