#include "coordinator/run/lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "coordinator/run/layout.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;

constexpr off_t kClaimedByte = 0;
constexpr off_t kBegunByte = 1;

struct flock lock_on(off_t byte) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool take(const File& file, off_t byte) {
  struct flock lock = lock_on(byte);
  return ::fcntl(file.descriptor(), F_SETLK, &lock) == 0;
}

bool is_taken(const File& file, off_t byte) {
  struct flock lock = lock_on(byte);
  return ::fcntl(file.descriptor(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool was_removed(const File& file) {
  struct stat facts{};
  return ::fstat(file.descriptor(), &facts) == 0 && facts.st_nlink == 0;
}

}  // namespace

FolderLock::FolderLock(fs::path folder)
    : folder_(std::move(folder)),
      made_folder_(fs::create_directories(folder_)),
      made_file_(!fs::exists(folder_ / kLockFile)),
      file_(folder_ / kLockFile, O_RDWR | O_CREAT) {
  works_ = take(file_, kClaimedByte);
  // A file that its last holder removed while this one opened it would keep nobody out.
  if (works_ ? was_removed(file_) : errno == EAGAIN || errno == EACCES) {
    refuse_as_in_use(folder_);
  }
}

FolderLock::~FolderLock() {
  std::error_code ignored;
  if (!begun_ && made_file_) {
    fs::remove(folder_ / kLockFile, ignored);
  }
  if (!begun_ && made_folder_) {
    fs::remove(folder_, ignored);
  }
}

void FolderLock::mark_begun() {
  begun_ = true;
  take(file_, kBegunByte);
}

Holder holder_of(const fs::path& folder) {
  if (!fs::exists(folder / kLockFile)) {
    return Holder::nobody;
  }
  const File file(folder / kLockFile, O_RDONLY);
  if (is_taken(file, kBegunByte)) {
    return Holder::running;
  }
  return is_taken(file, kClaimedByte) ? Holder::preparing : Holder::nobody;
}

void refuse_as_in_use(const fs::path& folder) {
  throw BadFolder("another job is running in {}. Add run_dir=ANOTHER_FOLDER", folder.string());
}

void require_no_job_of_format_one(const fs::path& folder) {
  if (fs::exists(folder / kEventsFile)) {
    const File events(folder / kEventsFile, O_RDONLY);
    if (::flock(events.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      refuse_as_in_use(folder);
    }
  }
}

}  // namespace baton::coordinator
