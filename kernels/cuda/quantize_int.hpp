#pragma once

#include "kernels/cuda/teams.hpp"
#include "kernels/quantization.hpp"

namespace baton::kernels::cuda {

struct IntKernel {
  struct Job {
    const std::byte* weight;
    std::byte* packed;
    std::byte* scales;
    std::byte* zero_points;
    std::uint64_t elements;
    std::uint64_t columns;
    std::uint64_t groups_per_row;
    Teams teams;
    std::uint32_t unit_elements;
    std::uint8_t bits;
    bool symmetric;
  };
  /// Not zero if a scale is not finite.
  using Result = std::uint32_t;
  using Unit = FlatUnit;

  static constexpr std::uint32_t kHeldBytes = 64;
  static constexpr std::uint32_t kResidentBlocks = 3;
  static constexpr std::uint32_t kGridBlocks = 64;

  static Job prepare(const IntQuantization& item) {
    const auto& [weight, scheme, packed, scales, zero_points] = item;
    const std::uint64_t group = unit_of(weight, scheme).columns;
    const std::uint64_t groups_per_row = weight.columns / group;
    const bool strips =
        group % kStrip == 0 && aligned_to(kVectorBytes, weight.data) && aligned_to(kVectorBytes, packed);
    return {weight.data,
            packed,
            scales,
            zero_points,
            weight.rows * weight.columns,
            weight.columns,
            groups_per_row,
            Teams::plan(weight.rows * groups_per_row, group, weight.dtype, strips, kHeldBytes),
            static_cast<std::uint32_t>(group),
            static_cast<std::uint8_t>(scheme.bits),
            scheme.symmetric};
  }

  static std::uint64_t count_tiles(const Job& job) { return job.teams.count_tiles(); }

  template <class Block>
  static BATON_DEVICE void run(const Block& block, const Job job, Tiles tiles, Result& result) {
    run_teams<IntKernel>(block, job, tiles, result);
  }

  template <DType kDType>
  class Coder {
   public:
    BATON_DEVICE Coder(const Job& job, Spread spread)
        : job_(job), group_(int_group<kDType>(spread, job.bits, job.symmetric)), divisor_(group_.scale) {}

    BATON_DEVICE void write_scale(std::uint64_t unit, Result& result) const {
      if (!is_finite(group_.scale)) {
        store_maximum(result, 1);
      }
      write<kDType>(job_.scales, unit, group_.scale);
      if (!job_.symmetric) {
        const std::uint64_t bit = unit / job_.groups_per_row * job_.bits;
        const bool last_row = unit + job_.groups_per_row >= job_.teams.units;
        put_field(job_.zero_points, bit / 32 * job_.groups_per_row + unit % job_.groups_per_row, bit % 32,
                  last_row, int_field(group_.zero_point, int_offset(job_.bits)));
      }
    }

    BATON_DEVICE void write_strip(std::uint64_t start, const Strip<kDType>& strip) const {
      if (job_.bits == 4) {
        store(job_.symmetric ? pack<4, true>(strip) : pack<4, false>(strip), job_.packed + start / 2);
      } else {
        store(job_.symmetric ? pack<8, true>(strip) : pack<8, false>(strip), job_.packed + start);
      }
    }

    BATON_DEVICE void write_element(std::uint64_t index, float value) const {
      const std::uint64_t column = index % job_.columns;
      const auto words_per_row = ceil_div<std::uint64_t>(job_.columns * job_.bits, 32);
      const std::uint64_t bit = column * job_.bits;
      put_field(job_.packed, index / job_.columns * words_per_row + bit / 32, bit % 32,
                column + 1 == job_.columns, field_of<false>(value, job_.bits));
    }

   private:
    template <bool kSymmetric>
    BATON_DEVICE std::uint32_t field_of(float value, unsigned bits) const {
      const float quotient = round_to<kDType>(divisor_.divide(value));
      return int_field(kSymmetric ? quotient : round_to<kDType>(quotient + group_.zero_point),
                       int_offset(bits));
    }

    template <std::uint32_t kBits, bool kSymmetric>
    BATON_DEVICE Words<kStrip * kBits / 8> pack(const Strip<kDType>& strip) const {
      Words<kStrip * kBits / 8> words{};
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kStrip; ++i) {
        words.word[i * kBits / 32] += field_of<kSymmetric>(strip[i], kBits) << (i * kBits % 32);
      }
      return words;
    }

    /// The last field of a word that is not full also clears the rest.
    BATON_DEVICE void put_field(std::byte* words, std::uint64_t word, std::uint32_t shift, bool last,
                                std::uint32_t field) const {
      const std::uint32_t mask = last ? ~0U : (1U << job_.bits) - 1;
      store_bits(reinterpret_cast<std::uint32_t*>(words)[word], mask << shift, field << shift);
    }

    const Job& job_;
    IntGroup group_;
    Divisor divisor_;
  };
};

}  // namespace baton::kernels::cuda
