// Times each kernel beside a plain copy that reads and writes as many bytes in total.
#include "kernels/kernels.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "bench/kernels_memory.hpp"
#include "kernels/floats.hpp"

namespace baton::bench {
namespace {

using namespace kernels;

constexpr std::uint64_t kMiB = 1 << 20;
constexpr int kRuns = 15;
// The experts of Qwen3-30B-A3B.
constexpr Extent kW13{1536, 2048};
constexpr Extent kW2{2048, 768};
constexpr Extent kSmall{256, 128};

struct Case {
  std::string name;
  /// Read plus written.
  std::uint64_t bytes;
  std::function<void(Kernels&)> run;
};

/// Every case reads up to `bytes` of bfloat16 weights. The output has room for twice as much.
struct Cases {
  const std::byte* input;
  std::byte* output;
  std::uint64_t bytes;

  Case transfer(std::string name, DType from, DType to, bool writes, bool digests,
                std::uint64_t item_bytes = 16 * kMiB, std::uint64_t position = 0) const {
    const std::uint64_t elements = item_bytes / size_of(from);
    std::vector<Transfer> list;
    list.reserve(bytes / item_bytes);
    for (std::uint64_t i = 0; i < bytes / item_bytes; ++i) {
      list.push_back({input + i * item_bytes, writes ? output + i * elements * size_of(to) : nullptr,
                      elements, from, to, i, position});
    }
    return {std::move(name), list.size() * elements * (size_of(from) + (writes ? size_of(to) : 0)),
            [list, results = std::vector<TransferDigests>(digests ? list.size() : 0)](
                Kernels& kernels) mutable { kernels.transfer(list, results, Reuse::late); }};
  }

  Case relayout(std::string name, Layout layout, Direction direction, Role role, Extent extent,
                DType dtype = DType::bfloat16) const {
    const std::uint64_t size = extent.rows * extent.columns * size_of(dtype);
    std::vector<Relayout> list;
    for (std::uint64_t at = 0; at + size <= bytes; at += size) {
      list.push_back({input + at, output + at, {role, dtype, extent.rows, extent.columns}, layout});
    }
    return {std::move(name), 2 * size * list.size(), [list, direction](Kernels& kernels) {
              direction == Direction::to_runtime ? kernels.to_runtime(list) : kernels.to_canonical(list);
            }};
  }

  Case quantize(std::string name, IntScheme scheme) const {
    std::vector<IntQuantization> list;
    Outputs outputs{output};
    for (const Weight& weight : weights()) {
      const IntShapes shapes = output_shapes(weight, scheme);
      list.push_back({weight, scheme, outputs.take(shapes.packed, 4), outputs.take(shapes.scales, 2),
                      outputs.take(shapes.zero_points, 4)});
    }
    return {std::move(name), list.size() * kWeightBytes + outputs.bytes,
            [list](Kernels& kernels) { kernels.quantize_int(list); }};
  }

  Case quantize(std::string name, Fp8Scheme scheme) const {
    std::vector<Fp8Quantization> list;
    Outputs outputs{output};
    for (const Weight& weight : weights()) {
      list.push_back({weight, scheme, outputs.take(kW13, 1), outputs.take(scale_shape(weight, scheme), 4)});
    }
    const std::uint64_t passes = scheme.block ? 1 : 2;
    return {std::move(name), passes * list.size() * kWeightBytes + outputs.bytes,
            [list](Kernels& kernels) { kernels.quantize_fp8(list); }};
  }

 private:
  static constexpr std::uint64_t kWeightBytes = 2 * kW13.rows * kW13.columns;

  struct Outputs {
    std::byte* next;
    std::uint64_t bytes = 0;

    std::byte* take(Extent extent, std::uint64_t element_size) {
      const std::uint64_t size = extent.rows * extent.columns * element_size;
      bytes += size;
      return std::exchange(next, next + ceil_div<std::uint64_t>(size, 256) * 256);
    }
  };

  std::vector<Weight> weights() const {
    std::vector<Weight> list;
    for (std::uint64_t at = 0; at + kWeightBytes <= bytes; at += kWeightBytes) {
      list.push_back({input + at, DType::bfloat16, kW13.rows, kW13.columns});
    }
    return list;
  }
};

std::vector<Case> all_cases(const Cases& make) {
  using enum DType;
  using enum Direction;
  const std::uint64_t small = 2 * kSmall.rows * kSmall.columns;
  return {make.transfer("copy", bfloat16, bfloat16, true, false),
          make.transfer("copy_digest", bfloat16, bfloat16, true, true),
          make.transfer("copy_digest_small", bfloat16, bfloat16, true, true, small),
          make.transfer("copy_digest_misaligned", bfloat16, bfloat16, true, true, 16 * kMiB, 1),
          make.transfer("digest", bfloat16, bfloat16, false, true),
          make.transfer("digest_small", bfloat16, bfloat16, false, true, small),
          make.transfer("narrow_digest", float32, bfloat16, true, true),
          make.transfer("widen_digest", bfloat16, float32, true, true),
          make.relayout("blocked_w13", Layout::blocked, to_runtime, Role::w13, kW13),
          make.relayout("blocked_w2", Layout::blocked, to_runtime, Role::w2, kW2),
          make.relayout("blocked_inverse", Layout::blocked, to_canonical, Role::w13, kW13),
          make.relayout("blocked_small", Layout::blocked, to_runtime, Role::w13, kSmall),
          make.relayout("transposed", Layout::transposed, to_runtime, Role::w13, kW13),
          make.relayout("transposed_inverse", Layout::transposed, to_canonical, Role::w13, kW13),
          make.relayout("transposed_fp32", Layout::transposed, to_runtime, Role::w13, kW13, float32),
          make.quantize("int4_group32", IntScheme{4, 32, true}),
          make.quantize("int4_group128", IntScheme{4, 128, true}),
          make.quantize("int4_group32_asymmetric", IntScheme{4, 32, false}),
          make.quantize("int4_group128_asymmetric", IntScheme{4, 128, false}),
          make.quantize("int8_channel", IntScheme{8, std::nullopt, true}),
          make.quantize("fp8_block", Fp8Scheme{Extent{128, 128}, false}),
          make.quantize("fp8_tensor", Fp8Scheme{std::nullopt, false})};
}

void fill_with_weights(Memory& memory, std::uint64_t bytes) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<std::uint16_t> pattern(kMiB);
  std::ranges::generate(pattern, [&] { return to_bfloat16(normal(random)); });
  for (std::uint64_t at = 0; at < bytes; at += 2 * kMiB) {
    memory.copy(memory.data() + at, reinterpret_cast<const std::byte*>(pattern.data()), 2 * kMiB);
  }
}

double seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void run(Kernels& kernels, Memory& memory, std::uint64_t bytes, const std::vector<std::string>& chosen) {
  std::byte* input = memory.data();
  std::byte* output = input + 2 * bytes;
  std::vector<Case> cases = all_cases({input, output, bytes});
  for (const std::string& name : chosen) {
    if (std::ranges::find(cases, name, &Case::name) == cases.end()) {
      throw std::invalid_argument(fmt::format("there is no case '{}'", name));
    }
  }
  std::erase_if(cases,
                [&](const Case& c) { return !chosen.empty() && std::ranges::count(chosen, c.name) == 0; });
  fill_with_weights(memory, 4 * bytes);

  std::string_view separator = "[";
  for (const Case& c : cases) {
    c.run(kernels);
    std::vector<double> baton;
    std::vector<double> floor;
    for (int i = 0; i < kRuns; ++i) {
      floor.push_back(seconds([&] { memory.copy(output, input, c.bytes / 2); }));
      baton.push_back(seconds([&] { c.run(kernels); }));
    }
    fmt::print(R"({}{{"case": "{}", "baton_s": {:.6g}, "floor_s": {:.6g}, "peer": null, "peer_s": null}})",
               std::exchange(separator, ",\n "), c.name, median(baton), median(floor));
  }
  fmt::print("]\n");
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) try {
  using namespace baton;
  std::string device = "cpu";
  unsigned threads = std::thread::hardware_concurrency();
  std::vector<std::string> chosen;
  CLI::App app("Times Baton's kernels beside a plain copy, and prints JSON");
  app.add_option("--device", device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--threads", threads, "For the CPU; all cores by default")->check(CLI::Range(1, 1024));
  app.add_option("cases", chosen, "All by default");
  CLI11_PARSE(app, argc, argv);

  if (device == "cpu") {
    constexpr std::uint64_t kBytes = 512 * bench::kMiB;
    bench::HostMemory memory(4 * kBytes, threads);
    bench::run(*kernels::make_simd_kernels(threads), memory, kBytes, chosen);
    return 0;
  }
  if (app.count("--threads") != 0) {
    throw std::invalid_argument("--threads applies only to --device cpu");
  }
  const auto gpu = kernels::make_cuda_kernels(0);
#ifdef BATON_HAS_CUDA
  constexpr std::uint64_t kBytes = 1024 * bench::kMiB;
  bench::GpuMemory memory(4 * kBytes);
  bench::run(*gpu, memory, kBytes, chosen);
#endif
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
