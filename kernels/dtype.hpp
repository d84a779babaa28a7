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

std::size_t size_of(DType dtype);

/// Names are PyTorch's, such as "bfloat16", "bool" and "float8_e4m3fn".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// True for equal types, and between float32 and bfloat16 in both directions.
bool can_convert(DType from, DType to);

}  // namespace baton::kernels
