#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "kernels/kernels.hpp"
#include "memory/region.hpp"

namespace baton::worker {

inline std::unique_ptr<kernels::Kernels> make_kernels(const std::string& device, int threads) {
  // More threads than this add no memory bandwidth.
  constexpr int kMostThreads = 16;
  if (const auto ordinal = memory::cuda_ordinal(device)) {
    return kernels::make_cuda_kernels(*ordinal);
  }
  return kernels::make_simd_kernels(std::clamp(threads, 1, kMostThreads));
}

}  // namespace baton::worker
