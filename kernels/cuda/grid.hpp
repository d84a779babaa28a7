#pragma once

#include <cstdint>

#include "kernels/portable.hpp"

// How a list becomes one launch. Each item is a job of some tiles, and each block of threads takes a run of
// consecutive tiles, which may span jobs.
//
// A kernel is a struct with the types Job and Result, and run(block, job, tiles, result). It reaches its
// threads only through `block`: DeviceBlock on a GPU, and loops in the tests that run it on the host.
// Its kResidentBlocks says how many blocks must fit on a multiprocessor at once, and kGridBlocks how many
// to launch for each. More blocks even out the end of a launch, and each costs a search for its job.
#ifdef __CUDACC__
#define BATON_DEVICE __device__ __forceinline__
#define BATON_UNROLL _Pragma("unroll")
#define BATON_ROLLED _Pragma("unroll 1")
#else
#define BATON_DEVICE inline
#define BATON_UNROLL
#define BATON_ROLLED
#endif

namespace baton::kernels::cuda {

inline constexpr std::uint32_t kThreads = 256;

/// Counted from the start of a job.
struct Tiles {
  std::uint64_t begin;
  std::uint64_t end;
};

template <class Kernel>
struct Grid {
  const typename Kernel::Job* jobs;
  /// Job i has the tiles from starts[i] up to starts[i + 1].
  const std::uint64_t* starts;
  /// They start as zero.
  typename Kernel::Result* results;
  std::uint64_t job_count;
  std::uint64_t tile_count;
  std::uint64_t tiles_per_block;
};

template <class Kernel, class Block>
BATON_DEVICE void run_block(const Grid<Kernel>& grid, const Block& block, std::uint32_t index) {
  std::uint64_t tile = index * grid.tiles_per_block;
  const std::uint64_t end = smaller(tile + grid.tiles_per_block, grid.tile_count);
  std::uint64_t job = 0;
  for (std::uint64_t limit = grid.job_count; limit - job > 1;) {
    const std::uint64_t middle = (job + limit) / 2;
    if (grid.starts[middle] <= tile) {
      job = middle;
    } else {
      limit = middle;
    }
  }
  for (; tile < end; ++job) {
    const std::uint64_t start = grid.starts[job];
    const std::uint64_t stop = smaller(end, grid.starts[job + 1]);
    if (tile < stop) {
      Kernel::run(block, grid.jobs[job], Tiles{tile - start, stop - start}, grid.results[job]);
      tile = stop;
    }
  }
}

}  // namespace baton::kernels::cuda
