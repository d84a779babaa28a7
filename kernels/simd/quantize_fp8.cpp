#include "kernels/simd/slices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/quantize_fp8.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/floats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {
namespace {

/// Rounds each quotient to kQuotient first. Writes whole vectors, and returns where it stopped.
template <DType kDType, DType kQuotient, class D>
HWY_INLINE std::size_t write_vectors(D d, const std::byte* values, Range elements, float scale,
                                     std::byte* codes) {
  const hn::RebindToUnsigned<D> du;
  const hn::Rebind<std::uint8_t, D> d8;
  const auto anchor = hn::Set(d, 0x1p14F);
  std::size_t i = elements.begin;
  for (; i + hn::Lanes(d) <= elements.end; i += hn::Lanes(d)) {
    hwy::Prefetch(values + i * size_of(kDType) + kPrefetchBytes);
    const auto quotient =
        round_lanes<kQuotient>(hn::Div(load_floats<kDType>(d, values, i), hn::Set(d, scale)));
    const auto magnitude = hn::Min(hn::Abs(quotient), hn::Set(d, kLargestFp8));
    const auto normal = hn::Sub(round_off_lanes<20>(hn::BitCast(du, magnitude)), hn::Set(du, 120 << 3));
    const auto subnormal = hn::Sub(hn::BitCast(du, hn::Add(magnitude, anchor)), hn::BitCast(du, anchor));
    const auto small = hn::RebindMask(du, hn::Lt(magnitude, hn::Set(d, 0x1p-6F)));
    const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(du, quotient)), hn::Set(du, 0x80));
    const auto code = hn::Or(sign, hn::IfThenElse(small, subnormal, normal));
    store(hn::DemoteTo(d8, hn::BitCast(hn::RebindToSigned<D>(), code)), d8, codes + i);
  }
  return i;
}

template <DType kDType, DType kQuotient>
HWY_INLINE void write_codes(const Fp8Quantization& item, Range elements, float scale) {
  const std::byte* values = item.weight.data;
  elements.begin = write_vectors<kDType, kQuotient>(Tag<float>(), values, elements, scale, item.codes);
  write_vectors<kDType, kQuotient>(hn::CappedTag<float, 1>(), values, elements, scale, item.codes);
}

template <DType kDType>
bool quantize_blocks(const Fp8Quantization& item, Range blocks) {
  const Weight& weight = item.weight;
  const Extent unit = unit_of(weight, item.scheme);
  const std::uint64_t per_band = scale_shape(weight, item.scheme).columns;
  for (std::uint64_t block = blocks.begin; block < blocks.end; ++block) {
    const std::uint64_t top = block / per_band * unit.rows;
    const std::uint64_t left = block % per_band * unit.columns;
    const Extent extent{std::min(unit.rows, weight.rows - top),
                        std::min(unit.columns, weight.columns - left)};
    const std::uint64_t corner = top * weight.columns + left;
    const Spread spread = spread_of<kDType>(weight.data + corner * size_of(kDType), extent, weight.columns,
                                            unit.columns * size_of(kDType));
    const float scale = fp8_scale<kDType>(spread.peak(), item.scheme.ue8m0);
    if (!is_finite(scale)) {
      return false;
    }
    write<DType::float32>(item.scales, block, scale);
    for (std::uint64_t row = 0; row < extent.rows; ++row) {
      const std::uint64_t begin = corner + row * weight.columns;
      write_codes<kDType, DType::float32>(item, {begin, begin + extent.columns}, scale);
    }
  }
  return true;
}

template <DType kDType>
std::uint32_t measure(const std::byte* values, Range elements) {
  const Extent extent{1, elements.end - elements.begin};
  return spread_of<kDType>(values + elements.begin * size_of(kDType), extent, 0, kPrefetchBytes).peak();
}

template <DType kDType>
bool quantize_elements(const Fp8Quantization& item, Range elements, std::uint32_t peak) {
  const float scale = fp8_scale<kDType>(peak, false);
  if (!is_finite(scale)) {
    return false;
  }
  if (elements.begin == 0) {
    write<DType::float32>(item.scales, 0, scale);
  }
  write_codes<kDType, kDType>(item, elements, scale);
  return true;
}

bool blocks_slice(const Fp8Quantization& item, Range blocks) {
  return with_float_type(item.weight.dtype,
                         [&]<DType kDType>() { return quantize_blocks<kDType>(item, blocks); });
}

std::uint32_t peak_slice(const Weight& weight, Range elements) {
  return with_float_type(weight.dtype,
                         [&]<DType kDType>() { return measure<kDType>(weight.data, elements); });
}

bool elements_slice(const Fp8Quantization& item, Range elements, std::uint32_t peak) {
  return with_float_type(item.weight.dtype,
                         [&]<DType kDType>() { return quantize_elements<kDType>(item, elements, peak); });
}

}  // namespace
}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::simd {

HWY_EXPORT(blocks_slice);
HWY_EXPORT(peak_slice);
HWY_EXPORT(elements_slice);

bool quantize_fp8_blocks(const Fp8Quantization& item, Range blocks) {
  return HWY_DYNAMIC_DISPATCH(blocks_slice)(item, blocks);
}

std::uint32_t peak_of(const Weight& weight, Range elements) {
  return HWY_DYNAMIC_DISPATCH(peak_slice)(weight, elements);
}

bool quantize_fp8_elements(const Fp8Quantization& item, Range elements, std::uint32_t peak) {
  return HWY_DYNAMIC_DISPATCH(elements_slice)(item, elements, peak);
}

}  // namespace baton::kernels::simd
#endif
