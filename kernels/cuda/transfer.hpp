#pragma once

#include "kernels/cuda/words.hpp"
#include "kernels/digest.hpp"
#include "kernels/floats.hpp"
#include "kernels/kernels.hpp"

namespace baton::kernels::cuda {

/// Tiles are aligned to positions in the tensor, so a thread always meets the same word factors.
struct TransferKernel {
  enum class Conversion : std::uint8_t { none, narrow, widen };

  /// Without a conversion an element is a byte.
  struct Job {
    /// Where the tensor's element 0 would be.
    std::uintptr_t source;
    std::uintptr_t destination;
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t key;
    Conversion conversion;
    bool writes;
    bool digests;
  };
  using Result = TransferDigests;

  static constexpr std::uint32_t kSteps = 4;
  static constexpr std::uint32_t kResidentBlocks = 4;
  static constexpr std::uint32_t kGridBlocks = 64;

  static Job prepare(const Transfer& transfer, bool digests) {
    const std::uint64_t from_size = size_of(transfer.from);
    const std::uint64_t to_size = size_of(transfer.to);
    const bool converts = transfer.from != transfer.to;
    const std::uint64_t scale = converts ? 1 : from_size;
    return {reinterpret_cast<std::uintptr_t>(transfer.source) - transfer.position * from_size,
            reinterpret_cast<std::uintptr_t>(transfer.destination) - transfer.position * to_size,
            transfer.position * scale,
            (transfer.position + transfer.elements) * scale,
            transfer.key,
            converts ? (to_size < from_size ? Conversion::narrow : Conversion::widen) : Conversion::none,
            transfer.destination != nullptr,
            digests};
  }

  static std::uint64_t count_tiles(const Job& job) {
    constexpr std::uint64_t kTileBytes = std::uint64_t{kThreads} * kSteps * kVectorBytes;
    const std::uint64_t widest = job.conversion == Conversion::none ? 1 : 4;
    return job.begin == job.end ? 0
                                : ceil_div(job.end * widest, kTileBytes) - job.begin * widest / kTileBytes;
  }

  template <class Block>
  static BATON_DEVICE void run(const Block& block, const Job job, Tiles tiles, Result& result) {
    block.sum(result, [&](std::uint32_t thread) {
      if (job.conversion == Conversion::none) {
        return Mover<1, 1>{job, thread}.move(tiles);
      }
      return job.conversion == Conversion::narrow ? Mover<4, 2>{job, thread}.move(tiles)
                                                  : Mover<2, 4>{job, thread}.move(tiles);
    });
  }

 private:
  /// One thread's work. In each step of a tile it moves a vector of the wider of the two types.
  template <std::uint32_t kFromSize, std::uint32_t kToSize>
  struct Mover {
    static constexpr std::uint32_t kElements = kVectorBytes / larger(kFromSize, kToSize);
    static constexpr std::uint32_t kTileElements = kThreads * kSteps * kElements;
    using From = Words<kElements * kFromSize>;
    using To = Words<kElements * kToSize>;

    const Job& job;
    std::uint32_t thread;
    TransferDigests digests{};

    BATON_DEVICE TransferDigests move(Tiles tiles) {
      const bool aligned =
          job.source % sizeof(From) == 0 && (!job.writes || job.destination % sizeof(To) == 0);
      for (std::uint64_t i = tiles.begin; i < tiles.end; ++i) {
        const std::uint64_t tile = job.begin / kTileElements + i;
        if (aligned && tile * kTileElements >= job.begin && (tile + 1) * kTileElements <= job.end) {
          move_whole(tile);
        } else {
          move_part(tile);
        }
      }
      return {digests.read, kFromSize == kToSize ? digests.read : digests.converted};
    }

    BATON_DEVICE std::uint64_t position(std::uint64_t tile, std::uint32_t step) const {
      return tile * kTileElements + std::uint64_t{step * kThreads + thread} * kElements;
    }

    BATON_DEVICE void move_whole(std::uint64_t tile) {
      From values[kSteps];
      BATON_UNROLL
      for (std::uint32_t step = 0; step < kSteps; ++step) {
        values[step] =
            load<sizeof(From)>(reinterpret_cast<std::byte*>(job.source + position(tile, step) * kFromSize));
      }
      BATON_UNROLL
      for (std::uint32_t step = 0; step < kSteps; ++step) {
        const To converted = convert(values[step]);
        if (job.writes) {
          store(converted, reinterpret_cast<std::byte*>(job.destination + position(tile, step) * kToSize));
        }
        add_digests(values[step], converted, tile, step);
      }
    }

    BATON_DEVICE void move_part(std::uint64_t tile) {
      BATON_ROLLED
      for (std::uint32_t step = 0; step < kSteps; ++step) {
        const std::uint64_t first = position(tile, step);
        if (first < job.end && first + kElements > job.begin) {
          const auto begin = static_cast<std::uint32_t>(larger(first, job.begin) - first);
          const auto end = static_cast<std::uint32_t>(smaller(first + kElements, job.end) - first);
          const From values =
              load_part<sizeof(From)>(job.source + first * kFromSize, begin * kFromSize, end * kFromSize);
          const To converted = convert(values);
          if (job.writes) {
            store_part(converted, job.destination + first * kToSize, begin * kToSize, end * kToSize);
          }
          add_digests(values, converted, tile, step);
        }
      }
    }

    static BATON_DEVICE To convert(const From& from) {
      const auto& w = from.word;
      if constexpr (kFromSize == kToSize) {
        return from;
      } else if constexpr (kFromSize > kToSize) {
        return {to_bfloat16_pair(float_of(w[0]), float_of(w[1])),
                to_bfloat16_pair(float_of(w[2]), float_of(w[3]))};
      } else {
        return {w[0] << 16, w[0] & 0xFFFF0000, w[1] << 16, w[1] & 0xFFFF0000};
      }
    }

    BATON_DEVICE void add_digests(const From& from, const To& to, std::uint64_t tile, std::uint32_t step) {
      if (job.digests) {
        digests.read += digest(from, tile, step);
        digests.converted += kFromSize == kToSize ? 0 : digest(to, tile, step);
      }
    }

    template <std::uint32_t kBytes>
    BATON_DEVICE Digest digest(const Words<kBytes>& words, std::uint64_t tile, std::uint32_t step) const {
      constexpr std::uint32_t kStepsPerBlock = kDigestBlockBytes / (kThreads * kBytes);
      const std::uint32_t first_word = (step % kStepsPerBlock * kThreads + thread) * (kBytes / 4);
      std::uint64_t sum = 0;
      BATON_UNROLL
      for (std::uint32_t i = 0; i < kBytes / 4; ++i) {
        sum += std::uint64_t{words.word[i]} * word_factor(first_word + i);
      }
      return sum * block_factor(job.key, tile * (kSteps / kStepsPerBlock) + step / kStepsPerBlock);
    }
  };
};

}  // namespace baton::kernels::cuda
