#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "memory/backends.hpp"

namespace baton::memory {
namespace {

constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::byte* map(std::byte* at, std::size_t bytes, int protection, int flags, int fd) {
  void* address = ::mmap(at, bytes, protection, flags, fd, 0);
  if (address == MAP_FAILED) {
    throw_errno(fmt::format("cannot map {} bytes", bytes));
  }
  return static_cast<std::byte*>(address);
}

/// Addresses for `size` bytes. Large ones are whole, aligned gigabytes, each of which moves as one entry of
/// a page table.
class Addresses {
 public:
  explicit Addresses(std::size_t size) {
    constexpr std::size_t kLarge = std::size_t{32} << 20U;
    const std::size_t unit = size < kLarge ? ::getpagesize() : std::size_t{1} << 30U;
    span_ = (size + unit - 1) / unit * unit;
    reserved_ = span_ + unit;
    base_ = map(nullptr, reserved_, PROT_NONE, kReservation, -1);
    start_ = base_ + -reinterpret_cast<std::uintptr_t>(base_) % unit;
  }
  Addresses(const Addresses&) = delete;
  Addresses& operator=(const Addresses&) = delete;
  ~Addresses() { ::munmap(base_, reserved_); }

  std::byte* start() const { return start_; }

  void show(const Descriptor& shared) {
    map(start_, span_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, shared.get());
  }

  void clear() { map(start_, span_, PROT_NONE, kReservation | MAP_FIXED, -1); }

  /// Leaves no hole, which another thread's mapping could fall into.
  void move_to(Addresses& other) {
    if (::mremap(start_, span_, span_, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, other.start_) ==
        MAP_FAILED) {
      throw_errno("cannot move shared memory to other addresses, which needs Linux 5.13 or later");
    }
    clear();
  }

 private:
  std::size_t span_;
  std::size_t reserved_;
  std::byte* base_;
  std::byte* start_;
};

/// Backed by a memfd, which has no name to leave behind when its processes are killed.
class HostRegion final : public Region {
 public:
  explicit HostRegion(std::size_t size) : size_(size), addresses_(size) {}

  std::byte* data() const override { return addresses_.start(); }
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

  void import_from(const Descriptor& shared) override { addresses_.show(shared); }
  void release() override { addresses_.clear(); }

  void exchange() override {
    auto outgoing = std::make_unique<Addresses>(size_);
    addresses_.move_to(*outgoing);
    if (reserve_) {
      reserve_->move_to(addresses_);
    }
    reserve_ = std::move(outgoing);
  }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    std::copy_n(data() + offset, into.size(), into.begin());
  }

  void write(std::size_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, data() + offset);
  }

 private:
  std::size_t size_;
  Addresses addresses_;
  std::unique_ptr<Addresses> reserve_;
};

}  // namespace

std::unique_ptr<Region> reserve_host_region(std::size_t size) { return std::make_unique<HostRegion>(size); }

}  // namespace baton::memory
