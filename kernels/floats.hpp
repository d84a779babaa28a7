#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "kernels/dtype.hpp"
#include "kernels/portable.hpp"

// Conversions between number formats. All round to nearest with ties to even. A GPU uses its own
// instructions, which give the same bits.
namespace baton::kernels {

inline constexpr std::uint32_t kFloatMagnitude = 0x7FFFFFFF;
inline constexpr std::uint32_t kFloatInfinity = 0x7F800000;
inline constexpr std::uint16_t kNan16 = 0x7FFF;
inline constexpr float kLargestFp8 = 448;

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

/// As integers, magnitudes keep their order, with infinity and then NaN on top.
BATON_PORTABLE std::uint32_t magnitude_of(float value) { return bits_of(value) & kFloatMagnitude; }

BATON_PORTABLE bool is_finite(float value) { return magnitude_of(value) < kFloatInfinity; }

/// Drops the low `count` bits.
BATON_PORTABLE std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

/// The exponent and mantissa fields of a narrower format, for a magnitude that does not overflow it.
template <int kMantissaBits, int kBias>
BATON_PORTABLE std::uint32_t narrow_magnitude(std::uint32_t magnitude) {
  if (magnitude >= (128U - kBias) << 23) {
    return round_off(magnitude, 23 - kMantissaBits) - ((127U - kBias) << kMantissaBits);
  }
  // The last bit of this number is worth the format's smallest subnormal, so the addition rounds.
  const std::uint32_t anchor = (151U - kBias - kMantissaBits) << 23;
  return bits_of(float_of(magnitude) + float_of(anchor)) - anchor;
}

/// Two bfloat16 values in one word.
BATON_PORTABLE std::uint32_t to_bfloat16_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto narrow = [](float value) -> std::uint32_t {
    return magnitude_of(value) > kFloatInfinity ? kNan16 : round_off(bits_of(value), 16);
  };
  return narrow(low) | narrow(high) << 16;
#endif
}

BATON_PORTABLE std::uint16_t to_bfloat16(float value) { return to_bfloat16_pair(value, 0); }

BATON_PORTABLE float from_bfloat16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

BATON_PORTABLE std::uint16_t to_float16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  if (magnitude_of(value) > kFloatInfinity) {
    return kNan16;
  }
  const std::uint32_t sign = bits_of(value) >> 31 << 15;
  return sign | narrow_magnitude<10, 15>(smaller(magnitude_of(value), bits_of(0x1p16F)));
#endif
}

BATON_PORTABLE float from_float16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const std::uint32_t fields = (bits & 0x7FFFU) << 13;
  const bool finite = (bits & 0x7C00) != 0x7C00;
  const std::uint32_t magnitude = finite ? bits_of(float_of(fields) * 0x1p112F) : fields | kFloatInfinity;
  return float_of(std::uint32_t{bits} >> 15 << 31 | magnitude);
#endif
}

/// Two e4m3 values in the low half of a word. Magnitudes above the largest are clamped to it.
BATON_PORTABLE std::uint32_t to_fp8_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto narrow = [](float value) {
    return bits_of(value) >> 31 << 7 |
           narrow_magnitude<3, 7>(smaller(magnitude_of(value), bits_of(kLargestFp8)));
  };
  return narrow(low) | narrow(high) << 8;
#endif
}

BATON_PORTABLE std::uint8_t to_fp8(float value) { return to_fp8_pair(value, 0); }

// The templates below take bfloat16, float16 or float32.

template <DType kDType>
using Stored = std::conditional_t<kDType == DType::float32, std::uint32_t, std::uint16_t>;

template <DType kDType>
BATON_PORTABLE float decode(Stored<kDType> bits) {
  if constexpr (kDType == DType::float32) {
    return float_of(bits);
  } else {
    return kDType == DType::bfloat16 ? from_bfloat16(bits) : from_float16(bits);
  }
}

template <DType kDType>
BATON_PORTABLE Stored<kDType> encode(float value) {
  if constexpr (kDType == DType::float32) {
    return bits_of(value);
  } else {
    return kDType == DType::bfloat16 ? to_bfloat16(value) : to_float16(value);
  }
}

template <DType kDType>
BATON_PORTABLE float round_to(float value) {
  if constexpr (kDType == DType::bfloat16) {
    return float_of(to_bfloat16_pair(0, value));
  } else {
    return decode<kDType>(encode<kDType>(value));
  }
}

template <DType kDType>
BATON_PORTABLE float read(const std::byte* array, std::uint64_t index) {
  return decode<kDType>(reinterpret_cast<const Stored<kDType>*>(array)[index]);
}

template <DType kDType>
BATON_PORTABLE void write(std::byte* array, std::uint64_t index, float value) {
  reinterpret_cast<Stored<kDType>*>(array)[index] = encode<kDType>(value);
}

/// Calls `work` with the dtype as its template argument.
template <class Work>
auto with_float_type(DType dtype, const Work& work) {
  if (dtype == DType::bfloat16) {
    return work.template operator()<DType::bfloat16>();
  }
  if (dtype == DType::float16) {
    return work.template operator()<DType::float16>();
  }
  return work.template operator()<DType::float32>();
}

}  // namespace baton::kernels
