#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "memory/backends.hpp"

namespace baton::memory {
namespace {

constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// Backed by a memfd, which has no name to leave behind when its processes are killed.
class HostRegion final : public Region {
 public:
  explicit HostRegion(std::size_t size) : size_(size) { map(PROT_NONE, kReservation, -1); }
  HostRegion(const HostRegion&) = delete;
  HostRegion& operator=(const HostRegion&) = delete;
  ~HostRegion() override { ::munmap(data_, size_); }

  std::byte* data() const override { return data_; }
  std::size_t size() const override { return size_; }

  Descriptor allocate() override {
    Descriptor shared(::memfd_create("baton", MFD_CLOEXEC));
    // Taking the pages here turns a shortage into an error instead of a later SIGBUS.
    if (!shared || ::fallocate(shared.get(), 0, 0, static_cast<off_t>(size_)) != 0) {
      throw_errno(fmt::format("cannot allocate {} bytes of shared memory", size_));
    }
    import_from(shared);
    return shared;
  }

  void import_from(const Descriptor& shared) override {
    map(PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, shared.get());
  }

  void release() override { map(PROT_NONE, kReservation | MAP_FIXED, -1); }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    std::copy_n(data_ + offset, into.size(), into.begin());
  }

  void write(std::size_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, data_ + offset);
  }

 private:
  void map(int protection, int flags, int fd) {
    void* address = ::mmap(data_, size_, protection, flags, fd, 0);
    if (address == MAP_FAILED) {
      throw_errno(fmt::format("cannot map {} bytes", size_));
    }
    data_ = static_cast<std::byte*>(address);
  }

  std::byte* data_ = nullptr;
  std::size_t size_;
};

}  // namespace

std::unique_ptr<Region> reserve_host_region(std::size_t size) { return std::make_unique<HostRegion>(size); }

}  // namespace baton::memory
