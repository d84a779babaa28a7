#include "coordinator/run/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baton::coordinator {

namespace fs = std::filesystem;

File::File(fs::path path, int flags)
    : path_(std::move(path)),
      descriptor_(TEMP_FAILURE_RETRY(::open(path_.c_str(), flags | O_CLOEXEC, 0666))) {
  if (descriptor_ < 0) {
    fail("open");
  }
}

File::~File() { ::close(descriptor_); }

void File::write(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, text.data(), text.size()));
    if (written < 0) {
      fail("write");
    }
    text.remove_prefix(written);
  }
}

std::string File::read(std::uint64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, &text[done], bytes - done, static_cast<off_t>(offset + done)));
    if (got < 0) {
      fail("read");
    }
    if (got == 0) {
      text.resize(done);
    }
    done += got;
  }
  return text;
}

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (TEMP_FAILURE_RETRY(::fsync(descriptor_)) != 0 && errno != EINVAL) {
    fail("write");
  }
}

void File::truncate(std::uint64_t bytes) const {
  if (TEMP_FAILURE_RETRY(::ftruncate(descriptor_, static_cast<off_t>(bytes))) != 0) {
    fail("truncate");
  }
}

std::uint64_t File::size() const {
  struct stat facts{};
  if (::fstat(descriptor_, &facts) != 0) {
    fail("read");
  }
  return facts.st_size;
}

void File::fail(std::string_view verb) const {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), fmt::format("cannot {} {}", verb, path_.string()));
}

std::optional<std::string> read_text(const fs::path& file) {
  for (int retries = 3;; --retries) {
    try {
      const File opened(file, O_RDONLY);
      return opened.read(0, opened.size());
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::no_such_file_or_directory) {
        return std::nullopt;
      }
      // Over NFS, an open file goes stale when another host replaces it.
      if (error.code().value() != ESTALE || retries == 0) {
        throw;
      }
    }
  }
}

void sync_path(const fs::path& path) { File(path, O_RDONLY).sync(); }

fs::path draft_of(const fs::path& file) { return file.string() + ".new"; }

void replace_file(const fs::path& file, std::string_view text, Durability durability) {
  {
    const File draft(draft_of(file), O_WRONLY | O_CREAT | O_TRUNC);
    draft.write(text);
    if (durability == Durability::synced) {
      draft.sync();
    }
  }
  fs::rename(draft_of(file), file);
  if (durability == Durability::synced) {
    sync_path(file.parent_path());
  }
}

}  // namespace baton::coordinator
