#pragma once

#include <hwy/cache_control.h>

#include <algorithm>
#include <vector>

#include "kernels/portable.hpp"
#include "kernels/simd/pool.hpp"
#include "kernels/simd/slices.hpp"

namespace baton::kernels::simd {

/// A list cut into tasks of similar size: large items are sliced and small ones share a task.
class Schedule {
 public:
  void clear() {
    slices_.clear();
    task_starts_.clear();
    task_bytes_ = kTaskBytes;
  }

  /// Adds an item that may be cut between any two of its units.
  void add(std::size_t item, std::uint64_t units, std::uint64_t unit_bytes) {
    if (unit_bytes == 0) {
      return;
    }
    const std::uint64_t step = ceil_div(kTaskBytes, unit_bytes);
    for (std::uint64_t begin = 0; begin < units; begin += step) {
      if (task_bytes_ >= kTaskBytes) {
        task_starts_.push_back(slices_.size());
        task_bytes_ = 0;
      }
      const std::uint64_t end = std::min(units, begin + step);
      slices_.push_back({item, {begin, end}});
      task_bytes_ += (end - begin) * unit_bytes;
    }
  }

  template <class Work>
  void run(Pool& pool, const Work& work) const {
    pool.run(task_starts_.size(), [this, &work](std::size_t task) {
      const std::size_t end = task + 1 < task_starts_.size() ? task_starts_[task + 1] : slices_.size();
      for (std::size_t i = task_starts_[task]; i < end; ++i) {
        work(slices_[i].item, slices_[i].units);
      }
      hwy::FlushStream();
    });
  }

 private:
  // Long enough to hide waking a thread, and short enough that threads finish together.
  static constexpr std::uint64_t kTaskBytes = 512 << 10;

  struct Slice {
    std::size_t item;
    Range units;
  };

  std::vector<Slice> slices_;
  std::vector<std::size_t> task_starts_;
  std::uint64_t task_bytes_ = kTaskBytes;
};

}  // namespace baton::kernels::simd
