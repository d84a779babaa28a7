#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/quantization.hpp"

namespace baton::weights {

using kernels::Extent;

struct Range {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return start + size; }
  bool operator==(const Range&) const = default;
};

/// Part of a row-major matrix.
struct Box {
  Range rows;
  Range columns;

  static Box whole(Extent extent) { return {{0, extent.rows}, {0, extent.columns}}; }

  Extent extent() const { return {rows.size, columns.size}; }
  std::uint64_t elements() const { return rows.size * columns.size; }
  /// Where the first element of a box within this one comes among this one's elements.
  std::uint64_t position_of(const Box& inner) const {
    return (inner.rows.start - rows.start) * columns.size + (inner.columns.start - columns.start);
  }
  bool operator==(const Box&) const = default;
};

inline Range overlap(Range first, Range second) {
  const std::uint64_t start = std::max(first.start, second.start);
  return {start, std::max(std::min(first.end(), second.end()), start) - start};
}

inline Box overlap(const Box& first, const Box& second) {
  return {overlap(first.rows, second.rows), overlap(first.columns, second.columns)};
}

constexpr std::uint64_t ceil_div(std::uint64_t size, std::uint64_t unit) { return (size + unit - 1) / unit; }

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) {
  return ceil_div(size, unit) * unit;
}

}  // namespace baton::weights
