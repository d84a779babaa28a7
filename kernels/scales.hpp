#pragma once

#include <cstdint>

#include "kernels/floats.hpp"

// From the values of a group or block to its scale. A scale that is not finite marks a bad weight.
namespace baton::kernels {

/// How far values reach on each side of zero, as magnitudes.
struct Spread {
  std::uint32_t below = 0;
  std::uint32_t above = 0;

  BATON_PORTABLE void include(Spread other) {
    below = larger(below, other.below);
    above = larger(above, other.above);
  }

  BATON_PORTABLE void include(float value) {
    const bool negative = bits_of(value) > kFloatMagnitude;
    include(negative ? Spread{magnitude_of(value), 0} : Spread{0, magnitude_of(value)});
  }

  BATON_PORTABLE std::uint32_t peak() const { return larger(below, above); }
};

/// Sign and magnitude formats have their most negative value as the unsigned maximum of their bits, and
/// their most positive as the signed maximum. The two start from -0 and +0.
template <DType kDType>
BATON_PORTABLE Spread spread_from_maxima(Stored<kDType> as_unsigned, Stored<kDType> as_signed) {
  return {magnitude_of(decode<kDType>(as_unsigned)), magnitude_of(decode<kDType>(as_signed))};
}

/// Adding this to a small number leaves that number, rounded to an integer, in the sum's low bits.
inline constexpr float kIntegerAnchor = 0x1.8p23F;

struct IntGroup {
  float scale;
  float zero_point;
};

BATON_PORTABLE float int_offset(unsigned bits) { return bits == 4 ? 8 : 128; }

/// The stored form of a code or zero point: clamped, rounded and raised by the offset.
BATON_PORTABLE std::uint32_t int_field(float value, float offset) {
  return bits_of(fminf(fmaxf(value, -offset), offset - 1) + (kIntegerAnchor + offset)) -
         bits_of(kIntegerAnchor);
}

template <DType kDType>
BATON_PORTABLE IntGroup int_group(Spread spread, unsigned bits, bool symmetric) {
  const float offset = int_offset(bits);
  IntGroup group{0, 0};
  if (symmetric) {
    group.scale = round_to<kDType>(float_of(spread.peak()) / (offset - 0.5F));
  } else {
    const float below = float_of(spread.below);
    group.scale = round_to<kDType>(round_to<kDType>(float_of(spread.above) + below) / (2 * offset - 1));
    if (below != 0 || group.scale != 0) {
      const float unrounded = round_to<kDType>(round_to<kDType>(below / group.scale) - offset);
      group.zero_point = static_cast<float>(int_field(unrounded, offset)) - offset;
    }
  }
  if (group.scale == 0) {
    group.scale = kDType == DType::bfloat16 ? 0x1p-7F : (kDType == DType::float16 ? 0x1p-10F : 0x1p-23F);
  }
  return group;
}

template <DType kDType>
BATON_PORTABLE float fp8_scale(std::uint32_t peak, bool ue8m0) {
  // In float16 the floor would round to zero, and an all-zero block would become NaN.
  const float floor = ue8m0 ? 1e-4F : (kDType == DType::float16 ? 1e-12F : round_to<kDType>(1e-12F));
  const float scale = float_of(larger(peak, bits_of(floor))) / kLargestFp8;
  return ue8m0 && is_finite(scale) ? float_of((bits_of(scale) + 0x7FFFFF) & kFloatInfinity) : scale;
}

}  // namespace baton::kernels
