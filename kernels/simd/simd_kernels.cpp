#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "kernels/blocked.hpp"
#include "kernels/checks.hpp"
#include "kernels/kernels.hpp"
#include "kernels/portable.hpp"
#include "kernels/reuse.hpp"
#include "kernels/simd/pool.hpp"
#include "kernels/simd/schedule.hpp"
#include "kernels/simd/slices.hpp"

namespace baton::kernels {
namespace {

using simd::Range;

class SimdKernels final : public Kernels, FusedKernels {
 public:
  explicit SimdKernels(unsigned threads) : pool_(threads) {}

  void transfer(std::span<const Transfer> transfers, std::span<TransferDigests> digests,
                Reuse reuse) override {
    check(transfers, digests);
    run_transfers(transfers, std::identity(), digests, [&](const Transfer& transfer, Range elements) {
      return simd::transfer_elements(transfer, elements, !digests.empty(), reuse);
    });
  }

  FusedKernels* fused() override { return this; }

  void transfer_blocked(std::span<const BlockedTransfer> transfers,
                        std::span<TransferDigests> digests) override {
    check(transfers, digests);
    run_transfers(transfers, &BlockedTransfer::transfer, digests,
                  [&](const BlockedTransfer& transfer, Range elements) {
                    return simd::transfer_blocked_elements(transfer, elements, !digests.empty());
                  });
  }

  void digest_blocked(std::span<const BlockedRead> matrices, std::span<Digest> digests) override {
    check(matrices, digests);
    std::ranges::fill(digests, 0);
    schedule_.clear();
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const ExpertShape& shape = matrices[i].shape;
      schedule_.add(i, shape.rows / kShuffleRows * (shape.columns / kPieceElements),
                    std::uint64_t{kShuffleRows} * kPieceBytes);
    }
    schedule_.run(pool_, [&](std::size_t item, Range pages) {
      const auto [upper, lower] = simd::digest_blocked_pages(matrices[item], pages);
      std::atomic_ref(digests[2 * item]) += upper;
      std::atomic_ref(digests[2 * item + 1]) += lower;
    });
  }

  void to_runtime(std::span<const Relayout> matrices) override { relayout(matrices, Direction::to_runtime); }

  void to_canonical(std::span<const Relayout> matrices) override {
    relayout(matrices, Direction::to_canonical);
  }

  void quantize_int(std::span<const IntQuantization> items) override {
    check(items);
    schedule_.clear();
    for (std::size_t i = 0; i < items.size(); ++i) {
      const Weight& weight = items[i].weight;
      schedule_.add(i, ceil_div(weight.rows, simd::kZeroPointRows),
                    simd::kZeroPointRows * weight.columns * size_of(weight.dtype));
    }
    run_quantizer(items, [&](std::size_t i, Range bands) {
      const std::uint64_t end = std::min(bands.end * simd::kZeroPointRows, items[i].weight.rows);
      return simd::quantize_int_rows(items[i], {bands.begin * simd::kZeroPointRows, end});
    });
  }

  void quantize_fp8(std::span<const Fp8Quantization> items) override {
    check(items);
    schedule_.clear();
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (const Weight& weight = items[i].weight; !items[i].scheme.block) {
        schedule_.add(i, weight.rows * weight.columns, size_of(weight.dtype));
      }
    }
    std::vector<std::uint32_t> peaks(items.size());
    schedule_.run(pool_, [&](std::size_t i, Range elements) {
      const std::uint32_t peak = simd::peak_of(items[i].weight, elements);
      const std::scoped_lock lock(mutex_);
      peaks[i] = std::max(peaks[i], peak);
    });

    // The weights with one scale stay in the schedule for their second pass.
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (const Weight& weight = items[i].weight; items[i].scheme.block) {
        const Extent block = unit_of(weight, items[i].scheme);
        const Extent blocks = scale_shape(weight, items[i].scheme);
        schedule_.add(i, blocks.rows * blocks.columns, block.rows * block.columns * size_of(weight.dtype));
      }
    }
    run_quantizer(items, [&](std::size_t i, Range range) {
      return items[i].scheme.block ? simd::quantize_fp8_blocks(items[i], range)
                                   : simd::quantize_fp8_elements(items[i], range, peaks[i]);
    });
  }

 private:
  template <class Item, class TransferOf, class Work>
  void run_transfers(std::span<const Item> items, TransferOf transfer_of, std::span<TransferDigests> digests,
                     const Work& work) {
    std::ranges::fill(digests, TransferDigests{});
    schedule_.clear();
    for (std::size_t i = 0; i < items.size(); ++i) {
      const Transfer& transfer = std::invoke(transfer_of, items[i]);
      schedule_.add(i, transfer.elements, size_of(transfer.from));
    }
    schedule_.run(pool_, [&](std::size_t item, Range elements) {
      const TransferDigests part = work(items[item], elements);
      if (!digests.empty()) {
        std::atomic_ref(digests[item].read) += part.read;
        std::atomic_ref(digests[item].converted) += part.converted;
      }
    });
  }

  template <class Item, class Work>
  void run_quantizer(std::span<const Item> items, const Work& work) {
    std::size_t first_bad = items.size();
    schedule_.run(pool_, [&](std::size_t i, Range range) {
      if (!work(i, range)) {
        const std::scoped_lock lock(mutex_);
        first_bad = std::min(first_bad, i);
      }
    });
    if (first_bad != items.size()) {
      throw UnquantizableWeight::locate(first_bad, items[first_bad].weight);
    }
  }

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
    const Reuse reuse = reuse_of(all_bytes);
    schedule_.run(pool_, [&](std::size_t item, Range bands) {
      simd::relayout_bands(matrices[item], direction, bands, reuse);
    });
  }

  std::mutex mutex_;
  simd::Pool pool_;
  simd::Schedule schedule_;
};

}  // namespace

std::unique_ptr<Kernels> make_simd_kernels(unsigned threads) {
  if (threads == 0) {
    throw std::invalid_argument("the kernels need at least 1 thread, not 0");
  }
  return std::make_unique<SimdKernels>(threads);
}

}  // namespace baton::kernels
