#include "memory/spill.hpp"

#include <fcntl.h>
#include <sys/mman.h>

namespace baton::memory {
namespace {

class MappedFile {
 public:
  MappedFile(const Descriptor& file, std::size_t size)
      : data_(::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)), size_(size) {
    if (data_ == MAP_FAILED) {
      throw_errno("cannot map the file of parked weights");
    }
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(data_, size_); }

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data_), size_}; }

 private:
  void* data_;
  std::size_t size_;
};

}  // namespace

Descriptor spill(const Region& region, const std::filesystem::path& folder) {
  const std::string what = "cannot park the weights in " + folder.string();
  std::string name = folder / ".parked-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) {
    throw_errno(what);
  }
  ::unlink(name.c_str());
  // Taking the blocks here turns a full disk into an error instead of a later SIGBUS.
  if (const int error = ::posix_fallocate(file.get(), 0, static_cast<off_t>(region.size())); error != 0) {
    throw std::system_error(error, std::generic_category(), what);
  }
  region.read(0, MappedFile(file, region.size()).bytes());
  return file;
}

void restore_spill(const Descriptor& file, Region& region) {
  region.write(0, MappedFile(file, region.size()).bytes());
}

}  // namespace baton::memory
