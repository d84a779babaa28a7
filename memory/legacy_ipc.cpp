#include "memory/legacy_ipc.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "memory/cuda_error.hpp"

namespace baton::memory {
namespace {

/// A smaller allocation can share its page, and so its handle, with others.
constexpr std::size_t kPage = std::size_t{2} << 20U;

class MallocRegion final : public Region {
 public:
  MallocRegion(int ordinal, std::size_t size) : ordinal_(ordinal), size_((size / kPage + 1) * kPage) {
    select();
    check(cudaMalloc(&data_, size_), fmt::format("cannot allocate {} MiB on cuda:{}", size_ >> 20U, ordinal));
  }
  MallocRegion(const MallocRegion&) = delete;
  MallocRegion& operator=(const MallocRegion&) = delete;
  ~MallocRegion() override { cudaFree(data_); }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }
  std::size_t size() const override { return size_; }

  Descriptor allocate() override { refuse(); }
  void import_from(const Descriptor& /*shared*/) override { refuse(); }
  void release() override { refuse(); }
  void exchange() override { refuse(); }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    select();
    check(cudaMemcpy(into.data(), data() + offset, into.size(), cudaMemcpyDeviceToHost),
          "cannot read GPU memory");
  }

  void write(std::size_t /*offset*/, std::span<const std::byte> /*from*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("only kernels change memory from cudaMalloc"); }
  void select() const { check(cudaSetDevice(ordinal_), fmt::format("cannot use cuda:{}", ordinal_)); }

  int ordinal_;
  std::size_t size_;
  void* data_ = nullptr;
};

std::string uuid_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cannot read the GPU's id");
  std::string text =
      fmt::format("{:02x}", fmt::join(std::span(reinterpret_cast<const unsigned char*>(properties.uuid.bytes),
                                                sizeof properties.uuid.bytes),
                                      ""));
  for (const std::size_t dash : {8, 13, 18, 23}) {
    text.insert(dash, 1, '-');
  }
  return text;
}

}  // namespace

IpcRegion allocate_ipc_region(int ordinal, std::size_t size) {
  auto region = std::make_unique<MallocRegion>(ordinal, size);
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, region->data()), "cannot export GPU memory");
  return {std::move(region), {std::string(handle.reserved, sizeof handle.reserved), uuid_of(ordinal)}};
}

}  // namespace baton::memory
