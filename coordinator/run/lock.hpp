#pragma once

#include "coordinator/run/files.hpp"

namespace baton::coordinator {

/// A coordinator's claim on its run folder. It is a POSIX record lock, which no child inherits, which ends
/// with the process, and which others can see without taking it. Its holder must not open the lock file
/// again.
class FolderLock {
 public:
  /// Creates the folder. Throws BadFolder if another job has it.
  explicit FolderLock(std::filesystem::path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// Unless the job has begun, this leaves the folder as it was found.
  ~FolderLock();

  /// Tells readers that the folder's files now speak of this run.
  void mark_begun();
  /// False on a file system without locks, where a job must still run.
  bool works() const { return works_; }

 private:
  std::filesystem::path folder_;
  bool made_folder_;
  bool made_file_;
  File file_;
  bool works_ = false;
  bool begun_ = false;
};

enum class Holder { nobody, preparing, running };

/// As far as locks are visible from this host.
Holder holder_of(const std::filesystem::path& folder);

[[noreturn]] void refuse_as_in_use(const std::filesystem::path& folder);

/// A job of format 1 locks its events with flock.
void require_no_job_of_format_one(const std::filesystem::path& folder);

}  // namespace baton::coordinator
