#pragma once

#include "kernels/cuda/grid.hpp"
#include "kernels/kernels.hpp"
#include "kernels/scales.hpp"

namespace baton::kernels::cuda {

/// The ways in which a block's threads work together. All of them make each call.
class DeviceBlock {
 public:
  template <class Work>
  BATON_DEVICE void each(const Work& work) const {
    work(threadIdx.x);
  }

  /// Adds up what the threads return.
  template <class Work>
  BATON_DEVICE void sum(TransferDigests& total, const Work& work) const {
    const TransferDigests part = work(threadIdx.x);
    // Atomics on one address take turns, so a block makes only one for each digest.
    __shared__ TransferDigests warps[kThreads / kWarp];
    const TransferDigests warp{across_warp(part.read), across_warp(part.converted)};
    if (threadIdx.x % kWarp == 0) {
      warps[threadIdx.x / kWarp] = warp;
    }
    __syncthreads();
    if (threadIdx.x < 2) {
      const auto digest = threadIdx.x == 0 ? &TransferDigests::read : &TransferDigests::converted;
      unsigned long long sum = 0;
      for (const TransferDigests& other : warps) {
        sum += other.*digest;
      }
      if (sum != 0) {
        atomicAdd(reinterpret_cast<unsigned long long*>(&(total.*digest)), sum);
      }
    }
    __syncthreads();
  }

  /// Each thread measures, and then finishes with the spread of its whole team.
  template <class Teammate, class Job>
  BATON_DEVICE void in_teams(std::uint32_t team, const Job& job, std::uint64_t tile,
                             std::uint32_t& result) const {
    Teammate teammate(job, tile, threadIdx.x);
    teammate.finish(combine(teammate.measure(), team), result);
  }

 private:
  static constexpr std::uint32_t kWarp = 32;
  static constexpr std::uint32_t kAllLanes = 0xFFFFFFFF;

  static BATON_DEVICE Digest across_warp(Digest part) {
    for (std::uint32_t distance = 1; distance < kWarp; distance *= 2) {
      part += __shfl_xor_sync(kAllLanes, part, distance);
    }
    return part;
  }

  static BATON_DEVICE Spread across_warp(Spread spread) {
    return {__reduce_max_sync(kAllLanes, spread.below), __reduce_max_sync(kAllLanes, spread.above)};
  }

  static BATON_DEVICE Spread combine(Spread spread, std::uint32_t team) {
    if (team < kWarp) {
      BATON_ROLLED
      for (std::uint32_t distance = 1; distance < team; distance *= 2) {
        spread.include(Spread{__shfl_xor_sync(kAllLanes, spread.below, distance),
                              __shfl_xor_sync(kAllLanes, spread.above, distance)});
      }
      return spread;
    }
    spread = across_warp(spread);
    if (team == kWarp) {
      return spread;
    }
    __shared__ uint2 warps[kThreads / kWarp];
    if (threadIdx.x % kWarp == 0) {
      warps[threadIdx.x / kWarp] = {spread.below, spread.above};
    }
    __syncthreads();
    const uint2 other = warps[(threadIdx.x / kWarp) ^ (threadIdx.x & (team / kWarp - 1))];
    __syncthreads();
    return across_warp(Spread{other.x, other.y});
  }
};

}  // namespace baton::kernels::cuda
