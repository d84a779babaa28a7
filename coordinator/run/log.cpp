#include "coordinator/run/log.hpp"

#include <fcntl.h>

#include <algorithm>

namespace baton::coordinator {
namespace {

constexpr std::uint64_t kChunkBytes = std::uint64_t{64} << 10U;

std::uint64_t end_of_last_line(const File& file) {
  for (std::uint64_t end = file.size(); end > 0;) {
    const std::uint64_t begin = end - std::min(end, kChunkBytes);
    if (const auto newline = file.read(begin, end - begin).rfind('\n'); newline != std::string::npos) {
      return begin + newline + 1;
    }
    end = begin;
  }
  return 0;
}

}  // namespace

Log::Log(const std::filesystem::path& path)
    : file_(path, O_RDWR | O_CREAT | O_APPEND), size_(end_of_last_line(file_)) {
  if (size_ < file_.size()) {
    file_.truncate(size_);
  }
}

void Log::append(const std::string& line) {
  try {
    file_.write(line + '\n');
  } catch (const std::system_error&) {
    if (size_ < file_.size()) {
      file_.truncate(size_);
    }
    throw;
  }
  size_ += line.size() + 1;
}

void Log::cut_to(std::uint64_t bytes) {
  file_.truncate(bytes);
  size_ = bytes;
}

void read_backwards(const std::filesystem::path& path, const std::function<bool(std::string_view)>& visit) {
  if (!std::filesystem::exists(path)) {
    return;
  }
  const File file(path, O_RDONLY);
  std::uint64_t unread = end_of_last_line(file);
  // The bytes from `unread` to the end of the next line to visit.
  std::string held;
  while (unread > 0 || !held.empty()) {
    const auto newline = held.size() > 1 ? held.rfind('\n', held.size() - 2) : std::string::npos;
    if (newline == std::string::npos && unread > 0) {
      const std::uint64_t bytes = std::min(unread, kChunkBytes);
      unread -= bytes;
      held.insert(0, file.read(unread, bytes));
      continue;
    }
    const std::size_t begin = newline == std::string::npos ? 0 : newline + 1;
    if (!visit(std::string_view(held).substr(begin, held.size() - 1 - begin))) {
      return;
    }
    held.resize(begin);
  }
}

}  // namespace baton::coordinator
