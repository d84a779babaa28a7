#include <cuda_runtime.h>

#include <bit>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cuda/device_block.cuh"
#include "kernels/cuda/grid_kernels.hpp"

namespace baton::kernels {
namespace cuda {
namespace {

template <class Kernel>
__global__ void __launch_bounds__(kThreads, Kernel::kResidentBlocks) run_grid(const Grid<Kernel> grid) {
  run_block(grid, DeviceBlock(), blockIdx.x);
}

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* handle) const {
    kRelease(handle);
  }
};

class Gpu {
 public:
  explicit Gpu(int device) : device_(device) {
    select();
    require(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device),
            "describe the device");
    cudaStream_t stream = nullptr;
    require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    stream_.reset(stream);
  }

  std::uint64_t multiprocessors() const { return multiprocessors_; }

  /// Every call starts here.
  Mirror reserve(std::size_t bytes) {
    select();
    if (bytes > capacity_ || device_tables_.empty()) {
      const std::size_t capacity = std::bit_ceil(std::max(bytes, kFirstCapacity));
      std::byte* memory = nullptr;
      require(cudaMallocHost(&memory, capacity), "allocate pinned memory for a list");
      host_tables_.emplace_back(memory);
      require(cudaMalloc(&memory, capacity), "allocate device memory for a list");
      device_tables_.emplace_back(memory);
      capacity_ = capacity;
    }
    return {host_tables_.back().get(), device_tables_.back().get()};
  }

  void copy(std::byte* destination, const std::byte* source, std::size_t bytes) {
    if (bytes != 0) {
      require(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_.get()), "start a copy");
    }
  }

  template <class Kernel>
  void launch(Grid<Kernel> grid, std::uint32_t blocks) {
    void* arguments[] = {&grid};
    require(cudaLaunchKernel(run_grid<Kernel>, blocks, kThreads, arguments, 0, stream_.get()),
            "launch a kernel");
  }

  void wait() { require(cudaStreamSynchronize(stream_.get()), "finish a kernel"); }

 private:
  static constexpr std::size_t kFirstCapacity = 1 << 20;

  void select() { require(cudaSetDevice(device_), "select the device"); }

  void require(cudaError_t status, const char* action) const {
    if (status != cudaSuccess) {
      throw std::runtime_error("cuda:" + std::to_string(device_) + ": could not " + action + ": " +
                               cudaGetErrorString(status));
    }
  }

  int device_;
  int multiprocessors_ = 0;
  std::size_t capacity_ = 0;
  std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>> stream_;
  // Outgrown tables are kept: freeing waits for the whole device, where NCCL may be waiting for a peer.
  std::vector<std::unique_ptr<std::byte, Releaser<cudaFreeHost>>> host_tables_;
  std::vector<std::unique_ptr<std::byte, Releaser<cudaFree>>> device_tables_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Kernels> make_cuda_kernels(int device) {
  return std::make_unique<cuda::GridKernels<cuda::Gpu>>(device);
}

}  // namespace baton::kernels
