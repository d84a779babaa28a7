#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <thread>

#include "coordinator/core/snapshot.hpp"

namespace baton::coordinator {

/// Keeps status.json for as long as a job runs. Its own thread writes the file at each change and once a
/// second, which is the sign of life for those who cannot see the folder's lock.
class StatusFile {
 public:
  /// The first write is done when this returns. None throws: the logs are what must not fail.
  StatusFile(const std::filesystem::path& run_dir, bool is_locked);
  StatusFile(const StatusFile&) = delete;
  StatusFile& operator=(const StatusFile&) = delete;
  ~StatusFile();

  void show(const core::Snapshot& snapshot);

 private:
  void write(const core::Snapshot& snapshot, bool running) const;
  void keep_writing(const std::stop_token& stop);

  std::filesystem::path file_;
  bool is_locked_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  core::Snapshot snapshot_{.stage = "starting"};
  bool is_written_ = true;
  std::jthread writer_;
};

/// Whether a job runs whose lock this host cannot see. Watches status.json for a few seconds if it may.
bool runs_unseen(const std::filesystem::path& run_dir);

}  // namespace baton::coordinator
