#include "memory/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <stdexcept>

namespace baton::memory {
namespace {

template <class Byte, class Move>
void move_all(const Move& move, int fd, std::uint64_t offset, std::span<Byte> bytes, const char* complaint) {
  while (!bytes.empty()) {
    const ssize_t moved =
        TEMP_FAILURE_RETRY(move(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (moved < 0) {
      throw_errno(complaint);
    }
    if (moved == 0) {
      throw std::runtime_error(std::string(complaint) + " past its end");
    }
    offset += moved;
    bytes = bytes.subspan(moved);
  }
}

}  // namespace

SharedFile::SharedFile() : descriptor_(::memfd_create("baton-file", MFD_CLOEXEC)) {
  if (!descriptor_) {
    throw_errno("cannot create shared memory");
  }
}

Descriptor SharedFile::share() const {
  Descriptor copy(::fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    throw_errno("cannot share memory");
  }
  return copy;
}

void SharedFile::clear(std::uint64_t bytes) const {
  if (::ftruncate(descriptor_.get(), 0) != 0 ||
      ::ftruncate(descriptor_.get(), static_cast<off_t>(bytes)) != 0) {
    throw_errno("cannot resize shared memory");
  }
}

void SharedFile::read(std::uint64_t offset, std::span<std::byte> into) const {
  move_all(::pread, descriptor_.get(), offset, into, "cannot read shared memory");
}

void SharedFile::write(std::uint64_t offset, std::span<const std::byte> from) const {
  move_all(::pwrite, descriptor_.get(), offset, from, "cannot write shared memory");
}

}  // namespace baton::memory
