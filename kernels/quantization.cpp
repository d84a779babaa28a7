#include "kernels/quantization.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/floats.hpp"

namespace baton::kernels {
namespace {

// The GPU counts a unit's elements in 32 bits.
constexpr std::uint64_t kMaxUnitElements = std::uint64_t{1} << 31;

std::optional<std::string> common_obstacle(const Weight& weight, Extent unit) {
  if (weight.dtype != DType::bfloat16 && weight.dtype != DType::float16 && weight.dtype != DType::float32) {
    return fmt::format("only bfloat16, float16 and float32 can be quantized, not {}", name_of(weight.dtype));
  }
  if (unit.rows > kMaxUnitElements / unit.columns) {
    return fmt::format("a group or block of {} x {} elements exceeds the limit of 2^31", unit.rows,
                       unit.columns);
  }
  return std::nullopt;
}

Extent clipped(const Weight& weight, Extent unit) {
  return {std::max<std::uint64_t>(1, std::min(unit.rows, weight.rows)),
          std::max<std::uint64_t>(1, std::min(unit.columns, weight.columns))};
}

Extent count_units(const Weight& weight, Extent unit) {
  return {ceil_div(weight.rows, unit.rows), ceil_div(weight.columns, unit.columns)};
}

}  // namespace

std::optional<std::string> quantization_obstacle(const Weight& weight, const IntScheme& scheme) {
  if (scheme.bits != 4 && scheme.bits != 8) {
    return fmt::format("bits must be 4 or 8, not {}", scheme.bits);
  }
  if (scheme.group_size && (*scheme.group_size == 0 || weight.columns % *scheme.group_size != 0)) {
    return fmt::format("the group size {} does not divide the weight's {} columns", *scheme.group_size,
                       weight.columns);
  }
  return common_obstacle(weight, unit_of(weight, scheme));
}

std::optional<std::string> quantization_obstacle(const Weight& weight, const Fp8Scheme& scheme) {
  if (!scheme.block) {
    return scheme.ue8m0 ? "ue8m0 scales need a block size" : common_obstacle(weight, {1, 1});
  }
  if (scheme.block->rows == 0 || scheme.block->columns == 0) {
    return fmt::format("a block of {} x {} is empty", scheme.block->rows, scheme.block->columns);
  }
  return common_obstacle(weight, unit_of(weight, scheme));
}

Extent unit_of(const Weight& weight, const IntScheme& scheme) {
  return clipped(weight, {1, scheme.group_size.value_or(weight.columns)});
}

Extent unit_of(const Weight& weight, const Fp8Scheme& scheme) {
  return clipped(weight, scheme.block.value_or(Extent{weight.rows, weight.columns}));
}

IntShapes output_shapes(const Weight& weight, const IntScheme& scheme) {
  const std::uint64_t per_word = 32 / scheme.bits;
  const Extent scales = count_units(weight, unit_of(weight, scheme));
  return {{weight.rows, ceil_div(weight.columns, per_word)},
          scales,
          {scheme.symmetric ? 0 : ceil_div(weight.rows, per_word), scales.columns}};
}

Extent scale_shape(const Weight& weight, const Fp8Scheme& scheme) {
  return count_units(weight, unit_of(weight, scheme));
}

UnquantizableWeight::UnquantizableWeight(std::size_t item, std::uint64_t row, std::uint64_t column,
                                         std::string_view fault)
    : std::domain_error(fmt::format("weight {} has {} at row {}, column {}", item, fault, row, column)),
      item(item),
      row(row),
      column(column),
      fault(fault) {}

UnquantizableWeight UnquantizableWeight::locate(std::size_t item, const Weight& weight) {
  std::uint32_t peak = 0;
  std::uint64_t place = 0;
  with_float_type(weight.dtype, [&]<DType kDType>() {
    for (std::uint64_t i = 0; i < weight.rows * weight.columns && peak < kFloatInfinity; ++i) {
      if (const std::uint32_t magnitude = magnitude_of(read<kDType>(weight.data, i)); magnitude > peak) {
        peak = magnitude;
        place = i;
      }
    }
  });
  std::string fault = peak > kFloatInfinity ? "a NaN" : "an infinity";
  if (peak < kFloatInfinity) {
    fault = fmt::format("a group whose range overflows {}; its largest magnitude is {}",
                        name_of(weight.dtype), float_of(peak));
  }
  return {item, place / weight.columns, place % weight.columns, fault};
}

}  // namespace baton::kernels
