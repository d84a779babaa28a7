#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace baton::kernels {

enum class DType : std::uint8_t {
  uint8,
  int8,
  int16,
  int32,
  int64,
  boolean,
  float8_e4m3,
  float16,
  bfloat16,
  float32,
  float64,
};

constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::uint8:
    case DType::int8:
    case DType::boolean:
    case DType::float8_e4m3:
      return 1;
    case DType::int16:
    case DType::float16:
    case DType::bfloat16:
      return 2;
    case DType::int32:
    case DType::float32:
      return 4;
    case DType::int64:
    case DType::float64:
      break;
  }
  return 8;
}

/// Names are PyTorch's, such as "bfloat16", "bool" and "float8_e4m3fn".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// True for equal types, and between float32 and bfloat16 in both directions.
constexpr bool can_convert(DType from, DType to) {
  return from == to || (from == DType::float32 && to == DType::bfloat16) ||
         (from == DType::bfloat16 && to == DType::float32);
}

}  // namespace baton::kernels
