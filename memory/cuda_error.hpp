#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

namespace baton::memory {

inline void check(cudaError_t status, std::string_view what) {
  if (status != cudaSuccess) {
    throw std::runtime_error(fmt::format("{}: {}", what, cudaGetErrorString(status)));
  }
}

}  // namespace baton::memory
