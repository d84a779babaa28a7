// Highway compiles this once for each instruction set, so the guard toggles.
#if defined(BATON_KERNELS_SIMD_FLOATS) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_SIMD_FLOATS
#undef BATON_KERNELS_SIMD_FLOATS
#else
#define BATON_KERNELS_SIMD_FLOATS
#endif

#include <hwy/highway.h>

#include "kernels/scales.hpp"
#include "kernels/simd/lines-inl.hpp"

// The vector forms of kernels/floats.hpp. Highway's own narrowing to 16-bit floats may truncate.
HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {

template <int kCount, class V>
HWY_INLINE V round_off_lanes(V bits) {
  const hn::DFromV<V> d;
  const V odd = hn::And(hn::ShiftRight<kCount>(bits), hn::Set(d, 1));
  return hn::ShiftRight<kCount>(hn::Add(hn::Add(bits, hn::Set(d, (1U << (kCount - 1)) - 1)), odd));
}

/// Stored values in the high bits of 32-bit lanes.
template <DType kDType, class D>
HWY_INLINE hn::Vec<D> load_high(D d, const std::byte* array, std::size_t index) {
  if constexpr (kDType == DType::float32) {
    return load(d, array + 4 * index);
  } else {
    return hn::ShiftLeft<16>(hn::PromoteTo(d, load(hn::Rebind<std::uint16_t, D>(), array + 2 * index)));
  }
}

/// The values are finite.
template <DType kDType, class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const std::byte* array, std::size_t index) {
  if constexpr (kDType == DType::float16) {
    return hn::PromoteTo(d, load(hn::Rebind<hwy::float16_t, D>(), array + 2 * index));
  } else {
    return hn::BitCast(d, load_high<kDType>(hn::RebindToUnsigned<D>(), array, index));
  }
}

/// The values are finite in the dtype.
template <DType kDType, class V>
HWY_INLINE V round_lanes(V values) {
  const hn::DFromV<V> d;
  if constexpr (kDType == DType::float32) {
    return values;
  } else {
    constexpr int kDropped = kDType == DType::bfloat16 ? 16 : 13;
    const auto bits = hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), values);
    const V normal = hn::BitCast(d, hn::ShiftLeft<kDropped>(round_off_lanes<kDropped>(bits)));
    if constexpr (kDType == DType::bfloat16) {
      return normal;
    }
    const V subnormal = hn::Sub(hn::Add(hn::Abs(values), hn::Set(d, 0.5F)), hn::Set(d, 0.5F));
    return hn::IfThenElse(hn::Lt(hn::Abs(values), hn::Set(d, 0x1p-14F)), hn::CopySignToAbs(subnormal, values),
                          normal);
  }
}

/// Covers `extent` of a matrix whose rows are `stride` elements apart, and prefetches `ahead` bytes further
/// on.
template <DType kDType>
HWY_INLINE Spread spread_of(const std::byte* corner, Extent extent, std::size_t stride, std::size_t ahead) {
  const Tag<std::uint32_t> du;
  const Tag<std::int32_t> di;
  constexpr std::size_t kSize = size_of(kDType);
  const std::size_t whole = extent.columns - extent.columns % hn::Lanes(du);
  auto as_unsigned = hn::SignBit(du);
  auto as_signed = hn::Zero(di);
  Spread spread;
  for (std::size_t row = 0; row < extent.rows; ++row) {
    const std::byte* values = corner + row * stride * kSize;
    for (std::size_t i = 0; i < whole; i += hn::Lanes(du)) {
      hwy::Prefetch(values + i * kSize + ahead);
      const auto bits = load_high<kDType>(du, values, i);
      as_unsigned = hn::Max(as_unsigned, bits);
      as_signed = hn::Max(as_signed, hn::BitCast(di, bits));
    }
    for (std::size_t i = whole; i < extent.columns; ++i) {
      spread.include(read<kDType>(values, i));
    }
  }
  constexpr int kShift = 32 - 8 * kSize;
  spread.include(spread_from_maxima<kDType>(hn::GetLane(hn::MaxOfLanes(du, as_unsigned)) >> kShift,
                                            hn::GetLane(hn::MaxOfLanes(di, as_signed)) >> kShift));
  return spread;
}

}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
