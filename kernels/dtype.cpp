#include "kernels/dtype.hpp"

#include <algorithm>
#include <array>

namespace baton::kernels {
namespace {

struct Traits {
  std::string_view name;
  std::size_t size;
};

// In the order of the enumeration.
constexpr std::array<Traits, 11> kTraits{{{"uint8", 1},
                                          {"int8", 1},
                                          {"int16", 2},
                                          {"int32", 4},
                                          {"int64", 8},
                                          {"bool", 1},
                                          {"float8_e4m3fn", 1},
                                          {"float16", 2},
                                          {"bfloat16", 2},
                                          {"float32", 4},
                                          {"float64", 8}}};

}  // namespace

std::size_t size_of(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).size; }

std::string_view name_of(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kTraits, name, &Traits::name);
  if (found == kTraits.end()) {
    return std::nullopt;
  }
  return static_cast<DType>(found - kTraits.begin());
}

bool can_convert(DType from, DType to) {
  return from == to || (from == DType::float32 && to == DType::bfloat16) ||
         (from == DType::bfloat16 && to == DType::float32);
}

}  // namespace baton::kernels
