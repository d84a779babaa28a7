#pragma once

#include <cstdint>

#include "kernels/fused.hpp"

// What one thread does with a part of one item. Each function picks the CPU's best instruction set.
namespace baton::kernels::simd {

struct Range {
  std::uint64_t begin;
  std::uint64_t end;
};

/// The digests are zero unless asked for.
TransferDigests transfer_elements(const Transfer& transfer, Range elements, bool digest, Reuse reuse);

TransferDigests transfer_blocked_elements(const BlockedTransfer& transfer, Range elements, bool digest);

/// A page is 32 consecutive pieces of a blocked matrix. Returns each half's digest.
std::array<Digest, 2> digest_blocked_pages(const BlockedRead& matrix, Range pages);

/// A band is a run of rows: runtime rows of a blocked matrix, and the source's rows otherwise.
inline constexpr std::uint64_t kBandRows = 64;

void relayout_bands(const Relayout& matrix, Direction direction, Range bands, Reuse reuse);

inline std::uint64_t banded_rows(const Relayout& matrix, Direction direction) {
  const bool flipped = matrix.layout == Layout::transposed && direction == Direction::to_canonical;
  return flipped ? matrix.shape.columns : matrix.shape.rows;
}

// The quantizers return false on meeting a scale that is not finite.

/// A word of zero points spans up to this many rows, so one thread takes them all.
inline constexpr std::uint64_t kZeroPointRows = 8;

bool quantize_int_rows(const IntQuantization& item, Range rows);
bool quantize_fp8_blocks(const Fp8Quantization& item, Range blocks);

/// With one scale for a whole weight, the peak magnitude of all its slices comes first.
std::uint32_t peak_of(const Weight& weight, Range elements);
bool quantize_fp8_elements(const Fp8Quantization& item, Range elements, std::uint32_t peak);

}  // namespace baton::kernels::simd
