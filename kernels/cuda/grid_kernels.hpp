#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "kernels/checks.hpp"
#include "kernels/cuda/quantize_fp8.hpp"
#include "kernels/cuda/quantize_int.hpp"
#include "kernels/cuda/relayout.hpp"
#include "kernels/cuda/transfer.hpp"
#include "kernels/kernels.hpp"

namespace baton::kernels::cuda {

/// The same table in the host's and in the device's memory.
struct Mirror {
  std::byte* host;
  std::byte* device;
};

/// Turns each list into a table of jobs and one launch. `Device` is a GPU or, in tests, the host.
template <class Device>
class GridKernels final : public Kernels {
 public:
  template <class... Arguments>
  explicit GridKernels(Arguments... arguments) : device_(arguments...) {}

  // A GPU's cache is small beside any update, so the hint about reuse has nothing to decide.
  void transfer(std::span<const Transfer> transfers, std::span<TransferDigests> digests, Reuse) override {
    check(transfers, digests);
    const auto results = launch<TransferKernel>(transfers.size(), !digests.empty(), [&](std::size_t i) {
      return TransferKernel::prepare(transfers[i], !digests.empty());
    });
    std::ranges::copy(results, digests.begin());
  }

  void to_runtime(std::span<const Relayout> matrices) override { relayout(matrices, Direction::to_runtime); }
  void to_canonical(std::span<const Relayout> matrices) override {
    relayout(matrices, Direction::to_canonical);
  }

  void quantize_int(std::span<const IntQuantization> items) override {
    check(items);
    report(items, launch<IntKernel>(items.size(), true,
                                    [&](std::size_t i) { return IntKernel::prepare(items[i]); }));
  }

  void quantize_fp8(std::span<const Fp8Quantization> items) override {
    check(items);
    peaks_.assign(items.size(), 0);
    if (std::ranges::any_of(items, [](const Fp8Quantization& item) { return !item.scheme.block; })) {
      std::ranges::copy(launch<PeakKernel>(items.size(), true,
                                           [&](std::size_t i) { return PeakKernel::prepare(items[i]); }),
                        peaks_.begin());
    }
    report(items, launch<Fp8Kernel>(items.size(), true,
                                    [&](std::size_t i) { return Fp8Kernel::prepare(items[i], peaks_[i]); }));
  }

 private:
  void relayout(std::span<const Relayout> matrices, Direction direction) {
    check(matrices);
    launch<RelayoutKernel>(matrices.size(), false,
                           [&](std::size_t i) { return RelayoutKernel::prepare(matrices[i], direction); });
  }

  /// The results last until the next launch.
  template <class Kernel, class Prepare>
  std::span<const typename Kernel::Result> launch(std::size_t count, bool with_results,
                                                  const Prepare& prepare) {
    using Job = typename Kernel::Job;
    using Result = typename Kernel::Result;
    const std::size_t starts_at = count * sizeof(Job);
    const std::size_t results_at = starts_at + (count + 1) * sizeof(std::uint64_t);
    const std::size_t result_bytes = with_results ? count * sizeof(Result) : 0;
    const Mirror table = device_.reserve(results_at + count * sizeof(Result));

    auto* starts = reinterpret_cast<std::uint64_t*>(table.host + starts_at);
    std::uint64_t tiles = 0;
    for (std::size_t i = 0; i < count; ++i) {
      starts[i] = tiles;
      tiles += Kernel::count_tiles(*new (table.host + i * sizeof(Job)) Job(prepare(i)));
    }
    starts[count] = tiles;
    std::memset(table.host + results_at, 0, result_bytes);

    if (tiles != 0) {
      const std::uint64_t tiles_per_block = ceil_div(tiles, device_.multiprocessors() * Kernel::kGridBlocks);
      const Grid<Kernel> grid{reinterpret_cast<const Job*>(table.device),
                              reinterpret_cast<const std::uint64_t*>(table.device + starts_at),
                              reinterpret_cast<Result*>(table.device + results_at),
                              count,
                              tiles,
                              tiles_per_block};
      device_.copy(table.device, table.host, results_at + result_bytes);
      device_.launch(grid, static_cast<std::uint32_t>(ceil_div(tiles, tiles_per_block)));
      device_.copy(table.host + results_at, table.device + results_at, result_bytes);
      device_.wait();
    }
    return {reinterpret_cast<const Result*>(table.host + results_at), with_results ? count : 0};
  }

  template <class Item>
  void report(std::span<const Item> items, std::span<const std::uint32_t> faults) {
    const auto bad = std::ranges::find(faults, 1);
    if (bad == faults.end()) {
      return;
    }
    const std::size_t item = bad - faults.begin();
    Weight weight = items[item].weight;
    std::vector<std::byte> values(weight.rows * weight.columns * size_of(weight.dtype));
    device_.copy(values.data(), weight.data, values.size());
    device_.wait();
    weight.data = values.data();
    throw UnquantizableWeight::locate(item, weight);
  }

  Device device_;
  std::vector<std::uint32_t> peaks_;
};

}  // namespace baton::kernels::cuda
