#include <array>

#include "kernels/blocked.hpp"
#include "kernels/simd/slices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/relayout.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {
namespace {

constexpr std::size_t kTileBytes = 256;

// Both directions read a few sequential streams, which the prefetcher follows, and scatter their writes.
constexpr std::size_t kStreams = 8;

template <Reuse kReuse>
void block(const Relayout& matrix, Range rows) {
  const ExpertShape& shape = matrix.shape;
  const std::uint64_t pieces = shape.columns / kPieceElements;
  for (std::uint64_t first = rows.begin; first < rows.end; first += kStreams) {
    std::array<const std::byte*, kStreams> sources{};
    for (std::size_t i = 0; i < kStreams; ++i) {
      sources[i] = matrix.source + canonical_row(shape.role, shape.rows, first + i) * pieces * kPieceBytes;
    }
    for (std::uint64_t piece = 0; piece < pieces; ++piece) {
      for (std::size_t i = 0; i < kStreams; ++i) {
        copy_bytes<kReuse>(sources[i] + piece * kPieceBytes,
                           matrix.destination + (piece * shape.rows + first + i) * kPieceBytes, kPieceBytes);
      }
    }
  }
}

template <Reuse kReuse>
void unblock(const Relayout& matrix, Range rows) {
  const ExpertShape& shape = matrix.shape;
  const std::uint64_t pieces = shape.columns / kPieceElements;
  for (std::uint64_t first = 0; first < pieces; first += kStreams) {
    for (std::uint64_t row = rows.begin; row < rows.end; ++row) {
      std::byte* destination =
          matrix.destination + canonical_row(shape.role, shape.rows, row) * pieces * kPieceBytes;
      for (std::uint64_t piece = first; piece < std::min(pieces, first + kStreams); ++piece) {
        copy_bytes<kReuse>(matrix.source + (piece * shape.rows + row) * kPieceBytes,
                           destination + piece * kPieceBytes, kPieceBytes);
      }
    }
  }
}

/// Transposes a square whose rows are 16 bytes. Strides are in bytes.
template <class T>
HWY_INLINE void transpose_square(const std::byte* source, std::size_t source_stride, std::byte* destination,
                                 std::size_t destination_stride) {
  const hn::CappedTag<T, 16 / sizeof(T)> d;
  constexpr std::size_t kSide = hn::MaxLanes(d);
  hn::Vec<decltype(d)> rows[kSide];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSide; ++i) {
    rows[i] = load(d, source + i * source_stride);
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round rotates the bits of an element's (row, column) index by one.
#pragma GCC unroll 3
  for (std::size_t round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> mixed[kSide];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide; ++i) {
      rows[i] = mixed[i];
    }
  }
#endif
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSide; ++i) {
    store(rows[i], d, destination + i * destination_stride);
  }
}

/// Fills `tile`, whose rows hold kBandRows elements, with the transpose of a part of the source.
template <class T>
void transpose_tile(const std::byte* source, std::size_t stride, std::size_t rows, std::size_t columns,
                    std::byte* tile) {
  constexpr std::size_t kSide = hn::MaxLanes(hn::CappedTag<T, 16 / sizeof(T)>());
  constexpr std::size_t kTileStride = kBandRows * sizeof(T);
  const std::size_t whole_rows = rows - rows % kSide;
  const std::size_t whole_columns = columns - columns % kSide;
  for (std::size_t row = 0; row < whole_rows; row += kSide) {
    for (std::size_t column = 0; column < whole_columns; column += kSide) {
      const std::byte* square = source + row * stride + column * sizeof(T);
      const std::size_t step = column / kSide;
      for (std::size_t i = step % 4; i < kSide; i += 4) {
        hwy::Prefetch(square + i * stride + kTileBytes);
      }
      transpose_square<T>(square, stride, tile + column * kTileStride + row * sizeof(T), kTileStride);
    }
  }
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      std::memcpy(tile + column * kTileStride + row * sizeof(T), source + row * stride + column * sizeof(T),
                  sizeof(T));
    }
  }
}

/// Going through a tile in the cache lets the destination be written in whole lines.
template <class T, Reuse kReuse>
void transpose(const Relayout& matrix, std::uint64_t source_rows, Range rows) {
  constexpr std::size_t kTileColumns = kTileBytes / sizeof(T);
  const std::uint64_t source_columns = matrix.shape.rows * matrix.shape.columns / source_rows;
  alignas(kLineBytes) std::byte tile[kBandRows * kTileBytes];
  for (std::uint64_t row = rows.begin; row < rows.end; row += kBandRows) {
    const std::size_t height = std::min(kBandRows, rows.end - row);
    for (std::uint64_t column = 0; column < source_columns; column += kTileColumns) {
      const std::size_t width = std::min(kTileColumns, source_columns - column);
      transpose_tile<T>(matrix.source + (row * source_columns + column) * sizeof(T),
                        source_columns * sizeof(T), height, width, tile);
      for (std::size_t i = 0; i < width; ++i) {
        copy_bytes<kReuse>(tile + i * kBandRows * sizeof(T),
                           matrix.destination + ((column + i) * source_rows + row) * sizeof(T),
                           height * sizeof(T));
      }
    }
  }
}

template <Reuse kReuse>
void relayout_range(const Relayout& matrix, Direction direction, Range bands) {
  const std::uint64_t all_rows = banded_rows(matrix, direction);
  const Range rows{bands.begin * kBandRows, std::min(all_rows, bands.end * kBandRows)};
  const std::size_t size = size_of(matrix.shape.dtype);
  if (matrix.layout == Layout::canonical) {
    const std::uint64_t row_bytes = matrix.shape.columns * size;
    copy_bytes<kReuse>(matrix.source + rows.begin * row_bytes, matrix.destination + rows.begin * row_bytes,
                       (rows.end - rows.begin) * row_bytes);
  } else if (matrix.layout == Layout::blocked) {
    direction == Direction::to_runtime ? block<kReuse>(matrix, rows) : unblock<kReuse>(matrix, rows);
  } else if (size == 2) {
    transpose<std::uint16_t, kReuse>(matrix, all_rows, rows);
  } else {
    transpose<std::uint32_t, kReuse>(matrix, all_rows, rows);
  }
}

void relayout_slice(const Relayout& matrix, Direction direction, Range bands, Reuse reuse) {
  if (reuse == Reuse::late) {
    relayout_range<Reuse::late>(matrix, direction, bands);
  } else {
    relayout_range<Reuse::soon>(matrix, direction, bands);
  }
}

}  // namespace
}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::simd {

HWY_EXPORT(relayout_slice);

void relayout_bands(const Relayout& matrix, Direction direction, Range bands, Reuse reuse) {
  HWY_DYNAMIC_DISPATCH(relayout_slice)(matrix, direction, bands, reuse);
}

}  // namespace baton::kernels::simd
#endif
