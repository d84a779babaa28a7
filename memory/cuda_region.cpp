#include <cuda.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "memory/backends.hpp"
#include "memory/cuda_error.hpp"

namespace baton::memory {
namespace {

using memory::check;

/// Looked up through the runtime, so that the programs start on a machine with no driver to link against.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kOldestDriver = 12000;
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, kOldestDriver, cudaEnableDefault, nullptr), name);
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("the CUDA driver has no {}", name));
  }
  return reinterpret_cast<Function*>(address);
}

#define BATON_DRIVER(name) driver_function<decltype(name)>(#name)

void check(CUresult status, std::string_view what) {
  if (status != CUDA_SUCCESS) {
    const char* reason = "unknown error";
    BATON_DRIVER(cuGetErrorString)(status, &reason);
    throw std::runtime_error(fmt::format("{}: {}", what, reason));
  }
}

/// A mapping keeps its memory alive, so a handle is needed only until it is mapped and exported.
struct Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (value != 0) {
      release(value);
    }
  }

  decltype(cuMemRelease)* release = BATON_DRIVER(cuMemRelease);
  CUmemGenericAllocationHandle value = 0;
};

class CudaRegion final : public Region {
 public:
  CudaRegion(int ordinal, std::size_t size) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = ordinal;
    select();
    unmap_ = BATON_DRIVER(cuMemUnmap);
    free_addresses_ = BATON_DRIVER(cuMemAddressFree);
    std::size_t unit = 0;
    check(BATON_DRIVER(cuMemGetAllocationGranularity)(&unit, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "cannot read the GPU's page size");
    size_ = (size + unit - 1) / unit * unit;
    check(BATON_DRIVER(cuMemAddressReserve)(&address_, size_, 0, 0, 0), "cannot reserve GPU addresses");
  }
  CudaRegion(const CudaRegion&) = delete;
  CudaRegion& operator=(const CudaRegion&) = delete;
  ~CudaRegion() override {
    if (mapped_) {
      unmap_(address_, size_);
    }
    free_addresses_(address_, size_);
  }

  std::byte* data() const override { return reinterpret_cast<std::byte*>(address_); }
  std::size_t size() const override { return size_; }

  Descriptor allocate() override {
    release();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cannot read the GPU's free memory");
    Handle handle;
    check(BATON_DRIVER(cuMemCreate)(&handle.value, size_, &properties_, 0),
          fmt::format("cannot allocate {} MiB on cuda:{}, where {} of {} MiB are free", size_ >> 20U,
                      properties_.location.id, free >> 20U, total >> 20U));
    int fd = -1;
    check(BATON_DRIVER(cuMemExportToShareableHandle)(&fd, handle.value, properties_.requestedHandleTypes, 0),
          "cannot export GPU memory");
    Descriptor shared(fd);
    // A child that inherited the descriptor would keep the memory through every sleep.
    ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    map(handle);
    return shared;
  }

  void import_from(const Descriptor& shared) override {
    release();
    Handle handle;
    void* fd = reinterpret_cast<void*>(static_cast<std::uintptr_t>(shared.get()));
    check(BATON_DRIVER(cuMemImportFromShareableHandle)(&handle.value, fd, properties_.requestedHandleTypes),
          "cannot import GPU memory");
    map(handle);
  }

  void release() override {
    select();
    if (mapped_) {
      // Unmapping does not wait for running kernels.
      check(cudaDeviceSynchronize(), "the GPU failed before its memory was released");
      check(unmap_(address_, size_), "cannot unmap GPU memory");
      mapped_ = false;
    }
  }

  void exchange() override {
    select();
    Handle outgoing;
    if (mapped_) {
      check(BATON_DRIVER(cuMemRetainAllocationHandle)(&outgoing.value, data()), "cannot keep GPU memory");
    }
    release();
    if (reserve_) {
      map(*reserve_);
      reserve_.reset();
    }
    if (outgoing.value != 0) {
      reserve_.emplace().value = std::exchange(outgoing.value, 0);
    }
  }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    select();
    check(cudaMemcpy(into.data(), data() + offset, into.size(), cudaMemcpyDeviceToHost),
          "cannot read GPU memory");
  }

  void write(std::size_t offset, std::span<const std::byte> from) override {
    select();
    check(cudaMemcpy(data() + offset, from.data(), from.size(), cudaMemcpyHostToDevice),
          "cannot write GPU memory");
    // A copy from pageable memory may return before it lands, and the kernels' stream would not wait for it.
    check(cudaDeviceSynchronize(), "cannot write GPU memory");
  }

 private:
  void select() const {
    const int ordinal = properties_.location.id;
    check(cudaSetDevice(ordinal), fmt::format("cannot use cuda:{}", ordinal));
  }

  void map(const Handle& handle) {
    check(BATON_DRIVER(cuMemMap)(address_, size_, 0, handle.value, 0), "cannot map GPU memory");
    mapped_ = true;
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(BATON_DRIVER(cuMemSetAccess)(address_, size_, &access, 1), "cannot open GPU memory for access");
  }

  CUmemAllocationProp properties_{};
  decltype(cuMemUnmap)* unmap_ = nullptr;
  decltype(cuMemAddressFree)* free_addresses_ = nullptr;
  CUdeviceptr address_ = 0;
  std::size_t size_ = 0;
  bool mapped_ = false;
  std::optional<Handle> reserve_;
};

}  // namespace

std::unique_ptr<Region> reserve_cuda_region(int ordinal, std::size_t size) {
  return std::make_unique<CudaRegion>(ordinal, size);
}

std::vector<std::uint64_t> gpu_memory() {
  int count = 0;
  std::vector<std::uint64_t> sizes;
  for (int ordinal = 0; cudaGetDeviceCount(&count) == cudaSuccess && ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), fmt::format("cannot use cuda:{}", ordinal));
    sizes.push_back(properties.totalGlobalMem);
  }
  return sizes;
}

}  // namespace baton::memory
