#include "kernels/dtype.hpp"

#include <algorithm>
#include <array>

namespace baton::kernels {
namespace {

// In the order of the enumeration.
constexpr std::array<std::string_view, 11> kNames{"uint8",    "int8",    "int16",         "int32",
                                                  "int64",    "bool",    "float8_e4m3fn", "float16",
                                                  "bfloat16", "float32", "float64"};

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    return std::nullopt;
  }
  return static_cast<DType>(found - kNames.begin());
}

}  // namespace baton::kernels
