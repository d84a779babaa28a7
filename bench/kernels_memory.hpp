#pragma once

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>

#ifdef BATON_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include "kernels/simd/pool.hpp"

namespace baton::bench {

/// A block of a device's memory, and that device's own plain copy.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual std::byte* data() = 0;
  /// Either side may be in this block or on the host. Returns when the bytes have arrived.
  virtual void copy(std::byte* destination, const std::byte* source, std::size_t bytes) = 0;
};

class HostMemory final : public Memory {
 public:
  HostMemory(std::size_t bytes, unsigned threads)
      : data_(static_cast<std::byte*>(std::aligned_alloc(4096, bytes)), std::free),
        threads_(threads),
        pool_(threads) {
    if (!data_) {
      throw std::bad_alloc();
    }
  }

  std::byte* data() override { return data_.get(); }

  void copy(std::byte* destination, const std::byte* source, std::size_t bytes) override {
    pool_.run(threads_, [&](std::size_t part) {
      const std::size_t begin = bytes * part / threads_;
      std::memcpy(destination + begin, source + begin, bytes * (part + 1) / threads_ - begin);
    });
  }

 private:
  std::unique_ptr<std::byte, void (*)(void*)> data_;
  unsigned threads_;
  kernels::simd::Pool pool_;
};

#ifdef BATON_HAS_CUDA
class GpuMemory final : public Memory {
 public:
  explicit GpuMemory(std::size_t bytes) {
    void* data = nullptr;
    require(cudaMalloc(&data, bytes));
    data_.reset(data);
  }

  std::byte* data() override { return static_cast<std::byte*>(data_.get()); }

  void copy(std::byte* destination, const std::byte* source, std::size_t bytes) override {
    require(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault));
    require(cudaStreamSynchronize(nullptr));
  }

 private:
  static void require(cudaError_t status) {
    if (status != cudaSuccess) {
      throw std::runtime_error(cudaGetErrorString(status));
    }
  }

  std::unique_ptr<void, decltype(&cudaFree)> data_{nullptr, cudaFree};
};
#endif

}  // namespace baton::bench
