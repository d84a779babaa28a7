#include <vector>

#include "kernels/simd/slices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/quantize_int.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/floats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {
namespace {

/// Writes the stored codes of `columns`, a byte each, in whole vectors. Returns where it stopped.
template <DType kDType, class D>
HWY_INLINE std::size_t write_fields(D d, const std::byte* row, Range columns, IntGroup group, float offset,
                                    std::byte* fields) {
  const hn::RebindToSigned<D> di;
  const hn::Rebind<std::uint8_t, D> d8;
  std::size_t i = columns.begin;
  for (; i + hn::Lanes(d) <= columns.end; i += hn::Lanes(d)) {
    auto code = round_lanes<kDType>(hn::Div(load_floats<kDType>(d, row, i), hn::Set(d, group.scale)));
    if (group.zero_point != 0) {
      code = round_lanes<kDType>(hn::Add(code, hn::Set(d, group.zero_point)));
    }
    code = hn::Min(hn::Max(code, hn::Set(d, -offset)), hn::Set(d, offset - 1));
    const auto anchored = hn::BitCast(di, hn::Add(code, hn::Set(d, kIntegerAnchor + offset)));
    store(hn::DemoteTo(d8, hn::And(anchored, hn::Set(di, 0xFF))), d8, fields + i);
  }
  return i;
}

void pack_nibbles(const std::byte* fields, std::size_t bytes, std::byte* packed) {
  const Tag<std::int16_t> d;
  const hn::Rebind<std::uint8_t, decltype(d)> d8;
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= bytes; i += hn::Lanes(d)) {
    const auto pairs = load(d, fields + 2 * i);
    store(hn::DemoteTo(d8, hn::And(hn::Or(pairs, hn::ShiftRight<4>(pairs)), hn::Set(d, 0xFF))), d8,
          packed + i);
  }
  for (; i < bytes; ++i) {
    packed[i] = fields[2 * i] | fields[2 * i + 1] << 4;
  }
}

void write_zero_points(const IntQuantization& item, std::uint64_t row, std::span<const IntGroup> groups) {
  const unsigned bits = item.scheme.bits;
  const unsigned shift = row * bits % 32;
  auto* words = reinterpret_cast<std::uint32_t*>(item.zero_points) + row * bits / 32 * groups.size();
  for (std::size_t j = 0; j < groups.size(); ++j) {
    const auto field = static_cast<std::uint32_t>(groups[j].zero_point + int_offset(bits));
    words[j] = (shift == 0 ? 0 : words[j]) | field << shift;
  }
}

template <DType kDType>
bool quantize_rows(const IntQuantization& item, Range rows) {
  const auto& [weight, scheme, packed, scales, zero_points] = item;
  const std::size_t group_size = unit_of(weight, scheme).columns;
  const std::size_t packed_bytes = 4 * output_shapes(weight, scheme).packed.columns;
  const std::size_t row_bytes = weight.columns * size_of(kDType);
  const float offset = int_offset(scheme.bits);
  std::vector<IntGroup> groups(weight.columns / group_size);
  // The entries past the last column stay zero, and pad the row's last word.
  std::vector<std::byte> fields(packed_bytes * 8 / scheme.bits);

  for (std::uint64_t row = rows.begin; row < rows.end; ++row) {
    const std::byte* values = weight.data + row * row_bytes;
    // In a loop of their own, the divisions of successive groups overlap.
    for (std::size_t j = 0; j < groups.size(); ++j) {
      const Spread spread =
          spread_of<kDType>(values + j * group_size * size_of(kDType), {1, group_size}, 0, row_bytes);
      groups[j] = int_group<kDType>(spread, scheme.bits, scheme.symmetric);
    }
    for (std::size_t j = 0; j < groups.size(); ++j) {
      if (!is_finite(groups[j].scale)) {
        return false;
      }
      write<kDType>(scales, row * groups.size() + j, groups[j].scale);
      Range columns{j * group_size, (j + 1) * group_size};
      columns.begin = write_fields<kDType>(Tag<float>(), values, columns, groups[j], offset, fields.data());
      write_fields<kDType>(hn::CappedTag<float, 1>(), values, columns, groups[j], offset, fields.data());
    }
    if (!scheme.symmetric) {
      write_zero_points(item, row, groups);
    }
    if (scheme.bits == 4) {
      pack_nibbles(fields.data(), packed_bytes, packed + row * packed_bytes);
    } else {
      std::memcpy(packed + row * packed_bytes, fields.data(), packed_bytes);
    }
  }
  return true;
}

bool quantize_int_slice(const IntQuantization& item, Range rows) {
  return with_float_type(item.weight.dtype,
                         [&]<DType kDType>() { return quantize_rows<kDType>(item, rows); });
}

}  // namespace
}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::simd {

HWY_EXPORT(quantize_int_slice);

bool quantize_int_rows(const IntQuantization& item, Range rows) {
  return HWY_DYNAMIC_DISPATCH(quantize_int_slice)(item, rows);
}

}  // namespace baton::kernels::simd
#endif
