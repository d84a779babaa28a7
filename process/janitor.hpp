#pragma once

#include <sys/types.h>

#include <filesystem>

namespace baton::process {

/// A small child process that waits for this one to die. It then kills all that this one started through
/// Children, with their descendants, and removes a folder. So not even `kill -9` leaves anything behind.
///
/// It comes before any thread and before Children, and lets go of every file that it inherits.
class Janitor {
 public:
  /// Throws std::system_error if it cannot be started.
  explicit Janitor(const std::filesystem::path& folder);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  /// Has it clean up, and waits until it is gone.
  ~Janitor();

 private:
  pid_t pid_;
  /// The end of a pipe that is never written to. The system closes it however this process ends.
  int lifeline_;
};

}  // namespace baton::process
