#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <vector>

#include "kernels/checks.hpp"
#include "kernels/kernels.hpp"
#include "kernels/portable.hpp"
#include "kernels/simd/pool.hpp"
#include "kernels/simd/slices.hpp"

namespace baton::kernels {
namespace {

using simd::Range;

// Long enough to hide waking a thread, and short enough that threads finish together.
constexpr std::uint64_t kTaskBytes = 512 << 10;
// A call that writes more than this would push its own output out of the cache.
constexpr std::uint64_t kCachedBytes = 8 << 20;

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
  void run(simd::Pool& pool, const Work& work) const {
    pool.run(task_starts_.size(), [this, &work](std::size_t task) {
      const std::size_t end = task + 1 < task_starts_.size() ? task_starts_[task + 1] : slices_.size();
      for (std::size_t i = task_starts_[task]; i < end; ++i) {
        work(slices_[i].item, slices_[i].units);
      }
      hwy::FlushStream();
    });
  }

 private:
  struct Slice {
    std::size_t item;
    Range units;
  };

  std::vector<Slice> slices_;
  std::vector<std::size_t> task_starts_;
  std::uint64_t task_bytes_ = kTaskBytes;
};

class SimdKernels final : public Kernels {
 public:
  explicit SimdKernels(unsigned threads) : pool_(threads) {}

  void transfer(std::span<const Transfer> transfers, std::span<TransferDigests> digests,
                Reuse reuse) override {
    check(transfers, digests);
    std::ranges::fill(digests, TransferDigests{});
    schedule_.clear();
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      schedule_.add(i, transfers[i].elements, size_of(transfers[i].from));
    }
    schedule_.run(pool_, [&](std::size_t item, Range elements) {
      const TransferDigests part =
          simd::transfer_elements(transfers[item], elements, !digests.empty(), reuse);
      if (!digests.empty()) {
        std::atomic_ref(digests[item].read) += part.read;
        std::atomic_ref(digests[item].converted) += part.converted;
      }
    });
  }

  void to_runtime(std::span<const Relayout> matrices) override { relayout(matrices, Direction::to_runtime); }

  void to_canonical(std::span<const Relayout> matrices) override {
    relayout(matrices, Direction::to_canonical);
  }

 private:
  void relayout(std::span<const Relayout> matrices, Direction direction) {
    check(matrices);
    schedule_.clear();
    std::uint64_t all_bytes = 0;
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const ExpertShape& shape = matrices[i].shape;
      const std::uint64_t bytes = shape.rows * shape.columns * size_of(shape.dtype);
      if (bytes != 0) {
        const std::uint64_t bands = ceil_div(simd::banded_rows(matrices[i], direction), simd::kBandRows);
        schedule_.add(i, bands, bytes / bands);
        all_bytes += bytes;
      }
    }
    const Reuse reuse = all_bytes > kCachedBytes ? Reuse::late : Reuse::soon;
    schedule_.run(pool_, [&](std::size_t item, Range bands) {
      simd::relayout_bands(matrices[item], direction, bands, reuse);
    });
  }

  simd::Pool pool_;
  Schedule schedule_;
};

}  // namespace

std::unique_ptr<Kernels> make_simd_kernels(unsigned threads) {
  if (threads == 0) {
    throw std::invalid_argument("the kernels need at least 1 thread, not 0");
  }
  return std::make_unique<SimdKernels>(threads);
}

}  // namespace baton::kernels
