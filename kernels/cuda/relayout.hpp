#pragma once

#include "kernels/blocked.hpp"
#include "kernels/cuda/words.hpp"
#include "kernels/kernels.hpp"

namespace baton::kernels::cuda {

/// A tile is a rectangle that gives both the reads and the writes runs of at least 256 bytes.
struct RelayoutKernel {
  /// Rows and columns are the source's for a transpose, and the canonical ones otherwise.
  struct Job {
    const std::byte* source;
    std::byte* destination;
    std::uint64_t rows;
    std::uint64_t columns;
    Layout layout;
    Direction direction;
    Role role;
    std::uint8_t element_size;
    bool aligned;
  };
  struct Result {};

  static constexpr std::uint32_t kResidentBlocks = 4;
  static constexpr std::uint32_t kGridBlocks = 256;

  static Job prepare(const Relayout& matrix, Direction direction) {
    const ExpertShape& shape = matrix.shape;
    const auto size = static_cast<std::uint8_t>(size_of(shape.dtype));
    const bool transposes = matrix.layout == Layout::transposed;
    const bool flipped = transposes && direction == Direction::to_canonical;
    const bool aligned = aligned_to(kVectorBytes, matrix.source) &&
                         aligned_to(kVectorBytes, matrix.destination) &&
                         (!transposes || (shape.rows | shape.columns) * size % kVectorBytes == 0);
    return {matrix.source,
            matrix.destination,
            flipped ? shape.columns : shape.rows,
            flipped ? shape.rows : shape.columns,
            matrix.layout,
            direction,
            shape.role,
            size,
            aligned};
  }

  static std::uint64_t count_tiles(const Job& job) {
    if (job.layout == Layout::canonical) {
      return ceil_div(job.rows * job.columns * job.element_size, kCopyTileBytes);
    }
    const std::uint64_t bands = job.layout == Layout::blocked
                                    ? job.rows / kShuffleRows
                                    : ceil_div(job.rows * job.element_size, kSideBytes);
    return bands * tiles_per_band(job);
  }

  template <class Block>
  static BATON_DEVICE void run(const Block& block, const Job& job, Tiles tiles, Result&) {
    block.each([&](std::uint32_t thread) {
      const std::uint64_t per_band = tiles_per_band(job);
      for (std::uint64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        const std::uint64_t band = tile / per_band;
        const std::uint64_t across = tile % per_band;
        if (job.layout == Layout::canonical) {
          copy(job, tile, thread);
        } else if (job.layout == Layout::blocked) {
          move_pieces(job, band, across, thread);
        } else if (job.element_size == 2) {
          transpose<std::uint16_t>(job, band, across, thread);
        } else {
          transpose<std::uint32_t>(job, band, across, thread);
        }
      }
    });
  }

 private:
  using Vector = Words<kVectorBytes>;

  static constexpr std::uint32_t kSteps = 4;
  static constexpr std::uint64_t kCopyTileBytes = std::uint64_t{kThreads} * kSteps * kVectorBytes;
  static constexpr std::uint64_t kSquaresPerSide = 16;
  static constexpr std::uint64_t kSideBytes = kSquaresPerSide * kVectorBytes;

  static BATON_PORTABLE std::uint64_t tiles_per_band(const Job& job) {
    return job.layout == Layout::blocked ? ceil_div<std::uint64_t>(job.columns / kPieceElements, kSteps)
                                         : ceil_div(job.columns * job.element_size, kSideBytes);
  }

  static BATON_DEVICE void copy_part(const std::byte* source, std::byte* destination, std::uint32_t bytes) {
    store_part(load_part<kVectorBytes>(reinterpret_cast<std::uintptr_t>(source), 0, bytes),
               reinterpret_cast<std::uintptr_t>(destination), 0, bytes);
  }

  static BATON_DEVICE void copy(const Job& job, std::uint64_t tile, std::uint32_t thread) {
    const std::uint64_t end = smaller((tile + 1) * kCopyTileBytes, job.rows * job.columns * job.element_size);
    BATON_ROLLED
    for (std::uint64_t i = tile * kCopyTileBytes + std::uint64_t{thread} * kVectorBytes; i < end;
         i += kCopyTileBytes / kSteps) {
      copy_part(job.source + i, job.destination + i, smaller<std::uint64_t>(kVectorBytes, end - i));
    }
  }

  /// Eight threads share a runtime row, and move one of its pieces in each step.
  static BATON_DEVICE void move_pieces(const Job& job, std::uint64_t band, std::uint64_t across,
                                       std::uint32_t thread) {
    constexpr std::uint64_t kThreadsPerRow = kPieceBytes / kVectorBytes;
    const std::uint64_t pieces = job.columns / kPieceElements;
    const std::uint64_t piece = across * kSteps;
    const std::uint64_t row = band * kShuffleRows + thread / kThreadsPerRow;
    const std::uint64_t within = thread % kThreadsPerRow * kVectorBytes;
    const std::uint64_t canonical =
        (canonical_row(job.role, job.rows, row) * pieces + piece) * kPieceBytes + within;
    const std::uint64_t runtime = (piece * job.rows + row) * kPieceBytes + within;

    const bool forward = job.direction == Direction::to_runtime;
    const std::byte* source = job.source + (forward ? canonical : runtime);
    std::byte* destination = job.destination + (forward ? runtime : canonical);
    const std::uint64_t source_step = (forward ? 1 : job.rows) * kPieceBytes;
    const std::uint64_t destination_step = (forward ? job.rows : 1) * kPieceBytes;
    if (!job.aligned || piece + kSteps > pieces) {
      BATON_ROLLED
      for (std::uint32_t step = 0; step < kSteps && piece + step < pieces; ++step) {
        copy_part(source + step * source_step, destination + step * destination_step, kVectorBytes);
      }
      return;
    }
    Vector vectors[kSteps];
    BATON_UNROLL
    for (std::uint32_t step = 0; step < kSteps; ++step) {
      vectors[step] = load<kVectorBytes>(source + step * source_step);
    }
    BATON_UNROLL
    for (std::uint32_t step = 0; step < kSteps; ++step) {
      store(vectors[step], destination + step * destination_step);
    }
  }

  /// A thread turns a square of vectors in its registers. A warp's squares lie 8 down and 4 across, so
  /// that it reads and writes whole sectors.
  template <class Element>
  static BATON_DEVICE void transpose(const Job& job, std::uint64_t band, std::uint64_t across,
                                     std::uint32_t thread) {
    constexpr std::uint32_t kSide = kVectorBytes / sizeof(Element);
    const std::uint64_t row = (band * kSquaresPerSide + thread / 128 * std::uint64_t{8} + thread % 8) * kSide;
    const std::uint64_t column = (across * kSquaresPerSide + thread % 128 / 8) * kSide;
    if (row >= job.rows || column >= job.columns) {
      return;
    }
    const Element* source = reinterpret_cast<const Element*>(job.source) + row * job.columns + column;
    Element* destination = reinterpret_cast<Element*>(job.destination) + column * job.rows + row;
    if (!job.aligned) {
      BATON_ROLLED
      for (std::uint32_t i = 0; i < kSide * kSide; ++i) {
        if (row + i % kSide < job.rows && column + i / kSide < job.columns) {
          destination[i / kSide * job.rows + i % kSide] = source[i % kSide * job.columns + i / kSide];
        }
      }
      return;
    }
    Vector square[kSide];
    BATON_UNROLL
    for (std::uint32_t i = 0; i < kSide; ++i) {
      square[i] = load<kVectorBytes>(reinterpret_cast<const std::byte*>(source + i * job.columns));
    }
    BATON_UNROLL
    for (std::uint32_t i = 0; i < kSide; ++i) {
      store(column_of(square, i), reinterpret_cast<std::byte*>(destination + i * job.rows));
    }
  }

  static BATON_DEVICE Vector column_of(const Vector (&square)[4], std::uint32_t i) {
    return {square[0].word[i], square[1].word[i], square[2].word[i], square[3].word[i]};
  }

  static BATON_DEVICE Vector column_of(const Vector (&square)[8], std::uint32_t i) {
    Vector column;
    BATON_UNROLL
    for (std::size_t j = 0; j < Vector::kCount; ++j) {
      const std::uint32_t low = square[2 * j].word[i / 2];
      const std::uint32_t high = square[2 * j + 1].word[i / 2];
      column.word[j] = i % 2 == 0 ? (low & 0xFFFF) | high << 16 : low >> 16 | (high & 0xFFFF0000);
    }
    return column;
  }
};

}  // namespace baton::kernels::cuda
