#pragma once

#include "kernels/cuda/teams.hpp"
#include "kernels/quantization.hpp"

namespace baton::kernels::cuda {

/// The first of two passes over a weight with one scale. It has no tiles for other weights.
struct PeakKernel {
  struct Job {
    const std::byte* weight;
    std::uint64_t elements;
    Teams teams;
    std::uint32_t unit_elements;
  };
  /// The largest magnitude.
  using Result = std::uint32_t;
  using Unit = FlatUnit;

  static constexpr std::uint32_t kHeldBytes = 128;
  static constexpr std::uint32_t kResidentBlocks = 4;
  static constexpr std::uint32_t kGridBlocks = 64;

  static Job prepare(const Fp8Quantization& item) {
    const Weight& weight = item.weight;
    const std::uint64_t elements = item.scheme.block ? 0 : weight.rows * weight.columns;
    const std::uint64_t unit = std::uint64_t{kThreads} * kHeldBytes / size_of(weight.dtype);
    const bool strips = elements % kStrip == 0 && aligned_to(kVectorBytes, weight.data);
    return {weight.data, elements,
            Teams::plan(ceil_div(elements, unit), unit, weight.dtype, strips, kHeldBytes),
            static_cast<std::uint32_t>(unit)};
  }

  static std::uint64_t count_tiles(const Job& job) { return job.teams.count_tiles(); }

  template <class Block>
  static BATON_DEVICE void run(const Block& block, const Job& job, Tiles tiles, Result& result) {
    run_teams<PeakKernel>(block, job, tiles, result);
  }

  template <DType kDType>
  struct Coder {
    std::uint32_t peak;

    BATON_DEVICE Coder(const Job&, Spread spread) : peak(spread.peak()) {}
    BATON_DEVICE void write_scale(std::uint64_t, Result& result) const { store_maximum(result, peak); }
    BATON_DEVICE void write_strip(std::uint64_t, const Strip<kDType>&) const {}
    BATON_DEVICE void write_element(std::uint64_t, float) const {}
  };
};

struct Fp8Kernel {
  /// A weight with one scale is taken as a single row, cut into units that all use `peak`.
  struct Job {
    const std::byte* weight;
    std::byte* codes;
    std::byte* scales;
    Extent extent;
    std::uint64_t units_per_band;
    Teams teams;
    std::uint32_t unit_rows;
    std::uint32_t unit_columns;
    std::uint32_t peak;
    bool one_scale;
    bool ue8m0;
  };
  /// Not zero if a scale is not finite.
  using Result = std::uint32_t;

  /// A block of threads holds 128 x 128 values of 2 bytes.
  static constexpr std::uint32_t kHeldBytes = 128;
  static constexpr std::uint32_t kResidentBlocks = 4;
  static constexpr std::uint32_t kGridBlocks = 64;

  static Job prepare(const Fp8Quantization& item, std::uint32_t peak) {
    const auto& [weight, scheme, codes, scales] = item;
    const bool one_scale = !scheme.block;
    const Extent extent =
        one_scale ? Extent{1, weight.rows * weight.columns} : Extent{weight.rows, weight.columns};
    const Extent unit = one_scale ? Extent{1, std::uint64_t{kThreads} * kHeldBytes / size_of(weight.dtype)}
                                  : unit_of(weight, scheme);
    const std::uint64_t units_per_band = ceil_div(extent.columns, unit.columns);
    const std::uint64_t units = ceil_div(extent.rows, unit.rows) * units_per_band;
    const bool strips = (extent.columns | unit.columns) % kStrip == 0 &&
                        aligned_to(kVectorBytes, weight.data) && aligned_to(kVectorBytes, codes);
    return {weight.data,
            codes,
            scales,
            extent,
            units_per_band,
            Teams::plan(units, unit.rows * unit.columns, weight.dtype, strips, kHeldBytes),
            static_cast<std::uint32_t>(unit.rows),
            static_cast<std::uint32_t>(unit.columns),
            peak,
            one_scale,
            scheme.ue8m0};
  }

  static std::uint64_t count_tiles(const Job& job) { return job.teams.count_tiles(); }

  template <class Block>
  static BATON_DEVICE void run(const Block& block, const Job& job, Tiles tiles, Result& result) {
    run_teams<Fp8Kernel>(block, job, tiles, result);
  }

  class Unit {
   public:
    BATON_DEVICE Unit(const Job& job, std::uint64_t index, std::uint32_t width)
        : stride_(job.extent.columns), width_(width) {
      const std::uint64_t top = index / job.units_per_band * job.unit_rows;
      const std::uint64_t left = index % job.units_per_band * job.unit_columns;
      corner_ = top * stride_ + left;
      pieces_per_row_ = smaller<std::uint64_t>(job.unit_columns, stride_ - left) / width;
      pieces_ = smaller<std::uint64_t>(job.unit_rows, job.extent.rows - top) * pieces_per_row_;
    }

    BATON_DEVICE std::uint32_t pieces() const { return pieces_; }

    BATON_DEVICE std::uint64_t start_of(std::uint32_t piece) const {
      return corner_ + piece / pieces_per_row_ * stride_ + std::uint64_t{piece % pieces_per_row_} * width_;
    }

   private:
    std::uint64_t corner_;
    std::uint64_t stride_;
    std::uint32_t width_;
    std::uint32_t pieces_per_row_;
    std::uint32_t pieces_;
  };

  template <DType kDType>
  class Coder {
   public:
    BATON_DEVICE Coder(const Job& job, Spread spread)
        : job_(job),
          scale_(fp8_scale<kDType>(job.one_scale ? job.peak : spread.peak(), job.ue8m0)),
          divisor_(scale_) {}

    BATON_DEVICE void write_scale(std::uint64_t unit, Result& result) const {
      if (!is_finite(scale_)) {
        store_maximum(result, 1);
      }
      if (unit == 0 || !job_.one_scale) {
        write<DType::float32>(job_.scales, unit, scale_);
      }
    }

    BATON_DEVICE void write_strip(std::uint64_t start, const Strip<kDType>& strip) const {
      store(job_.one_scale ? pack<kDType>(strip) : pack<DType::float32>(strip), job_.codes + start);
    }

    BATON_DEVICE void write_element(std::uint64_t index, float value) const {
      job_.codes[index] =
          std::byte{to_fp8(job_.one_scale ? quotient<kDType>(value) : quotient<DType::float32>(value))};
    }

   private:
    template <DType kQuotient>
    BATON_DEVICE float quotient(float value) const {
      return round_to<kQuotient>(divisor_.divide(value));
    }

    template <DType kQuotient>
    BATON_DEVICE Words<kStrip> pack(const Strip<kDType>& strip) const {
      Words<kStrip> words{};
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kStrip; i += 2) {
        words.word[i / 4] |= to_fp8_pair(quotient<kQuotient>(strip[i]), quotient<kQuotient>(strip[i + 1]))
                             << (8 * (i % 4));
      }
      return words;
    }

    const Job& job_;
    float scale_;
    Divisor divisor_;
  };
};

}  // namespace baton::kernels::cuda
