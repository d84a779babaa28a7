#pragma once

#include <algorithm>
#include <bit>

#include "kernels/cuda/words.hpp"
#include "kernels/scales.hpp"

// What the quantizers share. A team of threads takes one unit, the values under one scale. It reads them
// into registers, agrees on their spread, and writes their codes, so memory is read once.
namespace baton::kernels::cuda {

/// Units are cut into strips of this many elements where sizes and addresses allow, and else into elements.
inline constexpr std::uint32_t kStrip = 16;

template <DType kDType>
struct Strip {
  static constexpr std::uint32_t kBytes = kStrip * sizeof(Stored<kDType>);
  Words<kBytes> words;

  static BATON_DEVICE Strip at(const std::byte* array, std::uint64_t index) {
    return {load<kBytes>(array + index * sizeof(Stored<kDType>))};
  }

  BATON_DEVICE float operator[](std::uint32_t i) const {
    if constexpr (kDType == DType::float32) {
      return float_of(words.word[i]);
    } else if constexpr (kDType == DType::bfloat16) {
      return float_of(i % 2 == 0 ? words.word[i / 2] << 16 : words.word[i / 2] & 0xFFFF0000);
    } else {
      return from_float16(words.word[i / 2] >> (16 * (i % 2)));
    }
  }
};

/// The largest bit patterns so far, as unsigned and as signed numbers. 16-bit types have two in a word.
template <DType kDType>
struct Maxima {
  static constexpr bool kPaired = kDType != DType::float32;
  std::uint32_t as_unsigned = kPaired ? 0x80008000 : 0x80000000;
  std::uint32_t as_signed = 0;

  template <class T>
  static BATON_DEVICE std::uint32_t maximum(std::uint32_t a, std::uint32_t b) {
    if constexpr (!kPaired) {
      return larger<T>(a, b);
    } else {
#ifdef __CUDA_ARCH__
      return std::is_signed_v<T> ? __vmaxs2(a, b) : __vmaxu2(a, b);
#else
      const auto low = static_cast<std::uint32_t>(larger<T>(a << 16, b << 16));
      return (larger<T>(a, b) & 0xFFFF0000) | low >> 16;
#endif
    }
  }

  BATON_DEVICE void include(const Strip<kDType>& strip) {
    BATON_UNROLL
    for (const std::uint32_t word : strip.words.word) {
      as_unsigned = maximum<std::uint32_t>(as_unsigned, word);
      as_signed = maximum<std::int32_t>(as_signed, word);
    }
  }

  BATON_DEVICE Spread spread() const {
    Spread spread = spread_from_maxima<kDType>(as_unsigned, as_signed);
    if constexpr (kPaired) {
      spread.include(spread_from_maxima<kDType>(as_unsigned >> 16, as_signed >> 16));
    }
    return spread;
  }
};

/// Correctly rounded division by a fixed scale, as a product with its reciprocal and one correction.
/// Quotients too small to affect any code may be inexact, but keep their sign.
class Divisor {
 public:
  // The lift keeps the reciprocal and the remainder of a tiny scale within the range of a float.
  BATON_DEVICE explicit Divisor(float scale)
      : lift_(scale < 0x1p-60F ? 0x1p90F : 1), scale_(scale * lift_), reciprocal_(1 / scale_) {}

  BATON_DEVICE float divide(float value) const {
    const float estimate = value * lift_ * reciprocal_;
    return fmaf(-fmaf(estimate, scale_, -(value * lift_)), reciprocal_, estimate);
  }

 private:
  float lift_;
  float scale_;
  float reciprocal_;
};

/// The part of a job that says how its units are shared out.
struct Teams {
  std::uint64_t units;
  /// A team has 2^size_log2 threads.
  std::uint8_t size_log2;
  DType dtype;
  bool strips;

  /// Picks the smallest team that holds a unit in its registers, or else the whole block.
  static Teams plan(std::uint64_t units, std::uint64_t unit_elements, DType dtype, bool strips,
                    std::uint64_t held_bytes) {
    const std::uint64_t threads =
        std::min<std::uint64_t>(kThreads, ceil_div(unit_elements * size_of(dtype), held_bytes));
    return {units, static_cast<std::uint8_t>(std::bit_width(threads - 1)), dtype, strips};
  }

  std::uint64_t count_tiles() const { return ceil_div<std::uint64_t>(units << size_log2, kThreads); }
};

/// One thread's part in a tile. Kernel::Unit places the unit's pieces, and Kernel::Coder writes them.
template <class Kernel, DType kDType, bool kStrips>
class Teammate {
 public:
  BATON_DEVICE Teammate(const typename Kernel::Job& job, std::uint64_t tile, std::uint32_t thread)
      : job_(job),
        team_(1U << job.teams.size_log2),
        lane_(thread & (team_ - 1)),
        index_((tile * kThreads + thread) >> job.teams.size_log2),
        unit_(job, smaller(index_, job.teams.units - 1), kStrips ? kStrip : 1),
        pieces_(index_ < job.teams.units ? unit_.pieces() : 0) {}

  BATON_DEVICE Spread measure() {
    if constexpr (kStrips) {
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kHeld; ++i) {
        held_[i] = piece(i) < pieces_ ? strip(piece(i)) : Strip<kDType>{};
      }
      Maxima<kDType> maxima;
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kHeld; ++i) {
        maxima.include(held_[i]);
      }
      BATON_ROLLED
      for (std::uint32_t i = piece(kHeld); i < pieces_; i += team_) {
        maxima.include(strip(i));
      }
      return maxima.spread();
    } else {
      Spread spread;
      BATON_ROLLED
      for (std::uint32_t i = lane_; i < pieces_; i += team_) {
        spread.include(read<kDType>(job_.weight, unit_.start_of(i)));
      }
      return spread;
    }
  }

  BATON_DEVICE void finish(Spread spread, std::uint32_t& result) const {
    if (lane_ >= pieces_) {
      return;
    }
    const typename Kernel::template Coder<kDType> coder(job_, spread);
    if (lane_ == 0) {
      coder.write_scale(index_, result);
    }
    if constexpr (kStrips) {
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kHeld; ++i) {
        if (piece(i) < pieces_) {
          coder.write_strip(unit_.start_of(piece(i)), held_[i]);
        }
      }
      BATON_ROLLED
      for (std::uint32_t i = piece(kHeld); i < pieces_; i += team_) {
        coder.write_strip(unit_.start_of(i), strip(i));
      }
    } else {
      BATON_ROLLED
      for (std::uint32_t i = lane_; i < pieces_; i += team_) {
        coder.write_element(unit_.start_of(i), read<kDType>(job_.weight, unit_.start_of(i)));
      }
    }
  }

 private:
  static constexpr std::uint32_t kHeld = Kernel::kHeldBytes / Strip<kDType>::kBytes;

  BATON_DEVICE std::uint32_t piece(std::uint32_t turn) const { return lane_ + turn * team_; }
  BATON_DEVICE Strip<kDType> strip(std::uint32_t piece) const {
    return Strip<kDType>::at(job_.weight, unit_.start_of(piece));
  }

  const typename Kernel::Job& job_;
  std::uint32_t team_;
  std::uint32_t lane_;
  std::uint64_t index_;
  typename Kernel::Unit unit_;
  std::uint32_t pieces_;
  Strip<kDType> held_[kHeld];
};

template <class Kernel, DType kDType, class Block>
BATON_DEVICE void run_teams_of(const Block& block, const typename Kernel::Job& job, Tiles tiles,
                               std::uint32_t& result) {
  const std::uint32_t team = 1U << job.teams.size_log2;
  if (job.teams.strips) {
    for (std::uint64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      block.template in_teams<Teammate<Kernel, kDType, true>>(team, job, tile, result);
    }
  } else {
    for (std::uint64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      block.template in_teams<Teammate<Kernel, kDType, false>>(team, job, tile, result);
    }
  }
}

template <class Kernel, class Block>
BATON_DEVICE void run_teams(const Block& block, const typename Kernel::Job& job, Tiles tiles,
                            std::uint32_t& result) {
  if (job.teams.dtype == DType::bfloat16) {
    run_teams_of<Kernel, DType::bfloat16>(block, job, tiles, result);
  } else if (job.teams.dtype == DType::float16) {
    run_teams_of<Kernel, DType::float16>(block, job, tiles, result);
  } else {
    run_teams_of<Kernel, DType::float32>(block, job, tiles, result);
  }
}

/// A unit of consecutive elements. The weight's last one may be short.
class FlatUnit {
 public:
  template <class Job>
  BATON_DEVICE FlatUnit(const Job& job, std::uint64_t index, std::uint32_t width)
      : start_(index * job.unit_elements),
        pieces_(smaller<std::uint64_t>(job.unit_elements, job.elements - start_) / width),
        width_(width) {}

  BATON_DEVICE std::uint32_t pieces() const { return pieces_; }
  BATON_DEVICE std::uint64_t start_of(std::uint32_t piece) const {
    return start_ + std::uint64_t{piece} * width_;
  }

 private:
  std::uint64_t start_;
  std::uint32_t pieces_;
  std::uint32_t width_;
};

}  // namespace baton::kernels::cuda
