#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/portable.hpp"

// Conversions between number formats, as arithmetic on bits.
namespace baton::kernels {

inline constexpr std::uint32_t kFloatMagnitude = 0x7FFFFFFF;
inline constexpr std::uint32_t kFloatInfinity = 0x7F800000;
inline constexpr std::uint16_t kBfloat16Nan = 0x7FFF;

BATON_PORTABLE std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

BATON_PORTABLE float float_of(std::uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// Drops the low `count` bits, rounding to nearest with ties to even.
BATON_PORTABLE std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

BATON_PORTABLE std::uint16_t to_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  return (bits & kFloatMagnitude) > kFloatInfinity ? kBfloat16Nan : round_off(bits, 16);
}

BATON_PORTABLE float from_bfloat16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

}  // namespace baton::kernels
