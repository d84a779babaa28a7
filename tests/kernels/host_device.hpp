#pragma once

#include <cstring>
#include <vector>

#include "kernels/cuda/grid_kernels.hpp"

// Runs the CUDA kernels' per-thread work on the host, over the same grid, so that mistakes in indices and
// rounding show on any machine. Races and the GPU's own instructions do not show here.
namespace baton::kernels {

struct HostBlock {
  template <class Work>
  void each(const Work& work) const {
    for (std::uint32_t thread = 0; thread < cuda::kThreads; ++thread) {
      work(thread);
    }
  }

  template <class Work>
  void sum(TransferDigests& total, const Work& work) const {
    each([&](std::uint32_t thread) {
      const TransferDigests part = work(thread);
      total.read += part.read;
      total.converted += part.converted;
    });
  }

  template <class Teammate, class Job>
  void in_teams(std::uint32_t team, const Job& job, std::uint64_t tile, std::uint32_t& result) const {
    std::vector<Teammate> teammates;
    teammates.reserve(cuda::kThreads);
    std::vector<Spread> spreads(cuda::kThreads / team);
    each([&](std::uint32_t thread) {
      spreads[thread / team].include(teammates.emplace_back(job, tile, thread).measure());
    });
    each([&](std::uint32_t thread) { teammates[thread].finish(spreads[thread / team], result); });
  }
};

class HostDevice {
 public:
  /// Few, so that even small lists give a block several tiles and jobs.
  static std::uint64_t multiprocessors() { return 1; }

  cuda::Mirror reserve(std::size_t bytes) {
    host_.assign(bytes, std::byte{0xEE});
    device_.assign(bytes, std::byte{0xEE});
    return {host_.data(), device_.data()};
  }

  static void copy(std::byte* destination, const std::byte* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }

  template <class Kernel>
  void launch(const cuda::Grid<Kernel>& grid, std::uint32_t blocks) {
    // Backwards, since a GPU promises no order.
    for (std::uint32_t index = blocks; index-- > 0;) {
      cuda::run_block(grid, HostBlock(), index);
    }
  }

  static void wait() {}

 private:
  std::vector<std::byte> host_;
  std::vector<std::byte> device_;
};

}  // namespace baton::kernels
