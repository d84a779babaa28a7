#pragma once

#include <cstdint>

#include "kernels/layout.hpp"
#include "kernels/portable.hpp"

// The blocked layout cuts each row into pieces, and stores piece b of runtime row n at index b * rows + n.
namespace baton::kernels {

inline constexpr std::uint32_t kPieceElements = 64;
inline constexpr std::uint32_t kPieceBytes = 2 * kPieceElements;
inline constexpr std::uint32_t kShuffleRows = 32;

/// The canonical row that the blocked layout keeps in `runtime_row`.
BATON_PORTABLE std::uint64_t canonical_row(Role role, std::uint64_t rows, std::uint64_t runtime_row) {
  const std::uint64_t t = runtime_row % kShuffleRows;
  const std::uint64_t unshuffled = runtime_row - t + 4 * (t % 8) + t / 8;
  if (role == Role::w2) {
    return unshuffled;
  }
  const bool up = unshuffled % 2 == 0;
  return (up ? rows / 2 : 0) + unshuffled / 2;
}

/// The inverse of canonical_row.
BATON_PORTABLE std::uint64_t runtime_row(Role role, std::uint64_t rows, std::uint64_t row) {
  const std::uint64_t unshuffled = role == Role::w2 ? row : row < rows / 2 ? 2 * row + 1 : 2 * row - rows;
  const std::uint64_t t = unshuffled % kShuffleRows;
  return unshuffled - t + 8 * (t % 4) + t / 4;
}

}  // namespace baton::kernels
