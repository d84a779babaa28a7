#include "coordinator/run/checkpoints.hpp"

#include <fmt/core.h>

#include <set>

#include "coordinator/core/setup.hpp"
#include "coordinator/run/files.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;

std::vector<fs::path> checkpoint_folders(const job::Job& job) {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const fs::path& entry :
       fs::directory_iterator(core::checkpoint_folder(job, {}).parent_path(), absent)) {
    // Any other name is the user's, such as that of a copy to keep.
    const std::string name = entry.filename();
    const auto number = std::strtol(name.substr(name.rfind('-') + 1).c_str(), nullptr, 10);
    if (entry == core::checkpoint_folder(job, protocol::Version{static_cast<int>(number)})) {
      folders.push_back(entry);
    }
  }
  return folders;
}

void make_empty_checkpoint_folder(const job::Job& job, protocol::Version version) {
  fs::remove_all(core::checkpoint_folder(job, version));
  fs::create_directories(core::checkpoint_folder(job, version));
}

std::optional<std::string> damage_to(const job::Job& job, const core::Checkpoint& checkpoint) {
  for (const protocol::StoredFile& file : checkpoint.files) {
    const fs::path path = core::checkpoint_folder(job, checkpoint.version) / file.name;
    std::error_code error;
    const std::uintmax_t bytes = fs::file_size(path, error);
    if (error == std::errc::no_such_file_or_directory) {
      return fmt::format("{} is missing", path.string());
    }
    if (error) {
      return fmt::format("cannot read {} ({})", path.string(), error.message());
    }
    if (bytes != file.bytes) {
      return fmt::format("{} has {} bytes, not {}", path.string(), bytes, file.bytes);
    }
  }
  return std::nullopt;
}

void sync_checkpoint_folders(const job::Job& job, const core::Checkpoint& checkpoint) {
  const fs::path top = core::checkpoint_folder(job, checkpoint.version);
  std::set<fs::path> folders{job.run_dir, top.parent_path(), top};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
    if (entry.is_directory()) {
      folders.insert(entry);
    }
  }
  for (const fs::path& folder : folders) {
    sync_path(folder);
  }
}

void remove_checkpoints_except(const job::Job& job, const std::optional<core::Checkpoint>& kept) {
  for (const fs::path& folder : checkpoint_folders(job)) {
    if (!kept || folder != core::checkpoint_folder(job, kept->version)) {
      std::error_code ignored;
      fs::remove_all(folder, ignored);
    }
  }
}

}  // namespace baton::coordinator
