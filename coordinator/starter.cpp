#include "coordinator/starter.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <vector>

#include "coordinator/job/json_schema.hpp"
#include "coordinator/job/origins.hpp"
#include "coordinator/run/files.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;

void write_starter(const fs::path& folder) try {
  const std::map<fs::path, std::string> files{
#include "starter_files.inc"
      {"job.schema.json", job::json_schema()}};
  std::vector<std::string> taken;
  for (const auto& [name, text] : files) {
    if (fs::exists(fs::symlink_status(folder / name))) {
      taken.push_back(name);
    }
  }
  if (!taken.empty()) {
    throw job::BadInput(fmt::format("{} has {} already, so nothing was written. Name another folder",
                                    folder.string(), fmt::join(taken, ", ")));
  }
  for (const auto& [name, text] : files) {
    fs::create_directories((folder / name).parent_path());
    replace_file(folder / name, text, Durability::synced);
  }
} catch (const std::system_error& error) {
  throw job::BadInput(error.what());
}

}  // namespace baton::coordinator
