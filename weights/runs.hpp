#pragma once

#include <ranges>

#include "weights/box.hpp"

namespace baton::weights {

/// Evenly spaced runs of elements that go from one buffer to another, so that a cut through columns takes
/// no more room in a plan than a cut through rows.
struct Runs {
  std::uint64_t from;
  std::uint64_t to;
  std::uint64_t length;
  std::uint64_t count = 1;
  std::uint64_t from_stride = 0;
  std::uint64_t to_stride = 0;

  /// For a box within two others, whose elements the two buffers hold.
  static Runs of(const Box& box, const Box& source, const Box& destination) {
    Runs runs{source.position_of(box), destination.position_of(box), box.columns.size,
              box.rows.size,           source.columns.size,          destination.columns.size};
    if (runs.length == runs.from_stride && runs.length == runs.to_stride) {
      return {runs.from, runs.to, box.elements()};
    }
    return runs;
  }

  Runs slice(std::uint64_t first, std::uint64_t taken) const {
    return {from + first * from_stride, to + first * to_stride, length, taken, from_stride, to_stride};
  }

  /// The runs one by one.
  auto each() const {
    return std::views::iota(std::uint64_t{0}, count) |
           std::views::transform([*this](std::uint64_t index) { return slice(index, 1); });
  }
};

}  // namespace baton::weights
