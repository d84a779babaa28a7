#include <array>

#include "kernels/blocked.hpp"
#include "kernels/digest.hpp"
#include "kernels/floats.hpp"
#include "kernels/simd/slices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/transfer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/floats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {
namespace {

// One core keeps more reads in flight when its prefetcher follows several streams.
constexpr std::size_t kReadStreams = 4;
// A converted chunk waits in the first-level cache for its digest and its copy.
constexpr std::size_t kChunkElements = 2048;

// One spare entry lets the odd words' factors be loaded from one word further on.
alignas(kLineBytes) constexpr auto kWordFactors = [] {
  std::array<std::uint32_t, kDigestBlockWords + 1> factors{};
  for (std::uint32_t word = 0; word < kDigestBlockWords; ++word) {
    factors[word] = word_factor(word);
  }
  return factors;
}();

/// Bytes of a tensor, and their byte position in it.
struct Run {
  const std::byte* data;
  std::size_t bytes;
  std::uint64_t key;
  std::uint64_t position;

  Run first(std::size_t count) const { return {data, count, key, position}; }
  Run after(std::size_t count) const { return {data + count, bytes - count, key, position + count}; }
};

using Sums = hn::Vec<Tag<std::uint64_t>>;

HWY_INLINE Sums add_line(Sums sums, const std::byte* line, const std::uint32_t* factors) {
  const Tag<std::uint32_t> d;
#pragma GCC unroll 4
  for (std::size_t word = 0; word < kLineBytes / 4; word += hn::Lanes(d)) {
    const auto words = load(d, line + 4 * word);
    auto products = hn::MulEven(words, hn::LoadU(d, factors + word));
#if HWY_TARGET != HWY_SCALAR
    const auto odd_words = hn::BitCast(d, hn::ShiftRight<32>(hn::BitCast(Tag<std::uint64_t>(), words)));
    products = hn::Add(products, hn::MulEven(odd_words, hn::LoadU(d, factors + word + 1)));
#endif
    sums = hn::Add(sums, products);
  }
  return sums;
}

HWY_INLINE std::uint64_t total(Sums sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // GCC sums a whole AVX-512 vector as signed numbers, which may not wrap.
  const hn::Half<Tag<std::uint64_t>> half;
  return hn::GetLane(hn::SumOfLanes(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums))));
#else
  return hn::GetLane(hn::SumOfLanes(Tag<std::uint64_t>(), sums));
#endif
}

std::uint64_t sum_bytes(const std::byte* data, std::size_t bytes, std::size_t offset) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < bytes; ++i, ++offset) {
    sum += (std::to_integer<std::uint64_t>(data[i]) << (8 * (offset % 4))) * kWordFactors[offset / 4];
  }
  return sum;
}

Digest digest_within_block(const Run& run) {
  const std::size_t offset = run.position % kDigestBlockBytes;
  const std::size_t head = std::min(run.bytes, -offset % 4);
  Sums sums = hn::Zero(Tag<std::uint64_t>());
  std::size_t done = head;
  for (; done + kLineBytes <= run.bytes; done += kLineBytes) {
    sums = add_line(sums, run.data + done, &kWordFactors[(offset + done) / 4]);
  }
  const std::uint64_t sum = sum_bytes(run.data, head, offset) + total(sums) +
                            sum_bytes(run.data + done, run.bytes - done, offset + done);
  return sum * block_factor(run.key, run.position / kDigestBlockBytes);
}

Digest digest_in_order(Run run) {
  Digest sum = 0;
  while (run.bytes != 0) {
    const std::size_t bytes = std::min(run.bytes, kDigestBlockBytes - run.position % kDigestBlockBytes);
    sum += digest_within_block(run.first(bytes));
    run = run.after(bytes);
  }
  return sum;
}

/// Digests `blocks` whole blocks from the start of `run`, in kStreams equal parts side by side. It copies as
/// many bytes in the same loop, so that the arithmetic hides behind the wait for memory.
template <std::size_t kStreams, bool kCopies, Reuse kReuse>
Digest digest_blocks(const Run& run, std::size_t blocks, const std::byte* source, std::byte* destination) {
  const std::size_t gap = blocks / kStreams * kDigestBlockBytes;
  Digest sum = 0;
  for (std::size_t block = 0; block < gap; block += kDigestBlockBytes) {
    Sums sums[kStreams];
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      sums[stream] = hn::Zero(Tag<std::uint64_t>());
    }
    for (std::size_t i = 0; i < kDigestBlockBytes; i += kLineBytes) {
#pragma GCC unroll 4
      for (std::size_t stream = 0; stream < kStreams; ++stream) {
        const std::size_t at = stream * gap + block + i;
        sums[stream] = add_line(sums[stream], run.data + at, &kWordFactors[i / 4]);
        if constexpr (kCopies) {
          copy_line<kReuse>(source + at, destination + at);
        }
      }
    }
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      sum += total(sums[stream]) *
             block_factor(run.key, (run.position + stream * gap + block) / kDigestBlockBytes);
    }
  }
  return sum;
}

Digest digest(const Run& run) {
  const std::size_t head = std::min(run.bytes, -run.position % kDigestBlockBytes);
  const std::size_t blocks = (run.bytes - head) / kDigestBlockBytes / kReadStreams * kReadStreams;
  return digest_in_order(run.first(head)) +
         digest_blocks<kReadStreams, false, Reuse::soon>(run.after(head), blocks, nullptr, nullptr) +
         digest_in_order(run.after(head + blocks * kDigestBlockBytes));
}

/// The copy steps through the destination's cache lines and the digest through the tensor's blocks. They
/// are less than a block apart, so memory is read once.
template <Reuse kReuse>
Digest copy_and_digest(const Run& run, std::byte* destination) {
  // Two streams of streaming stores are several times slower when the buffers' page offsets are close.
  constexpr std::size_t kCopyStreams = kReuse == Reuse::soon ? 2 : 1;
  const std::size_t digest_head = std::min(run.bytes, -run.position % kDigestBlockBytes);
  const std::size_t copy_head = std::min(run.bytes, bytes_to_line(destination));
  const std::size_t blocks =
      (run.bytes - std::max(digest_head, copy_head)) / kDigestBlockBytes / kCopyStreams * kCopyStreams;
  const std::size_t copied = copy_head + blocks * kDigestBlockBytes;
  copy_bytes<kReuse>(run.data, destination, copy_head);
  Digest sum = digest_in_order(run.first(digest_head));
  sum += digest_blocks<kCopyStreams, true, kReuse>(run.after(digest_head), blocks, run.data + copy_head,
                                                   destination + copy_head);
  copy_bytes<kReuse>(run.data + copied, destination + copied, run.bytes - copied);
  return sum + digest_in_order(run.after(digest_head + blocks * kDigestBlockBytes));
}

template <Reuse kReuse>
Digest emit(const Run& run, std::byte* destination, bool with_digest) {
  if (destination == nullptr) {
    return with_digest ? digest(run) : 0;
  }
  if (with_digest) {
    return copy_and_digest<kReuse>(run, destination);
  }
  copy_bytes<kReuse>(run.data, destination, run.bytes);
  return 0;
}

template <class D>
HWY_INLINE void narrow_lanes(D d, const std::byte* source, std::byte* destination) {
  const hn::RebindToSigned<D> di;
  const hn::Rebind<std::uint16_t, D> d16;
  const auto bits = load(d, source);
  const auto rounded = hn::BitCast(di, round_off_lanes<16>(bits));
  const auto magnitude = hn::BitCast(di, hn::And(bits, hn::Set(d, kFloatMagnitude)));
  const auto nan = hn::Gt(magnitude, hn::Set(di, kFloatInfinity));
  store(hn::DemoteTo(d16, hn::IfThenElse(nan, hn::Set(di, kNan16), rounded)), d16, destination);
}

template <class D>
HWY_INLINE void widen_lanes(D d, const std::byte* source, std::byte* destination) {
  store(load_high<DType::bfloat16>(d, source, 0), d, destination);
}

void convert(const std::byte* source, std::byte* destination, std::size_t elements, DType to) {
  const Tag<std::uint32_t> d;
  const hn::CappedTag<std::uint32_t, 1> one;
  const std::size_t whole = elements - elements % hn::Lanes(d);
  if (to == DType::bfloat16) {
    for (std::size_t i = 0; i < whole; i += hn::Lanes(d)) {
      hwy::Prefetch(source + 4 * (i + kChunkElements));
      narrow_lanes(d, source + 4 * i, destination + 2 * i);
    }
    for (std::size_t i = whole; i < elements; ++i) {
      narrow_lanes(one, source + 4 * i, destination + 2 * i);
    }
  } else {
    for (std::size_t i = 0; i < whole; i += hn::Lanes(d)) {
      hwy::Prefetch(source + 2 * (i + kChunkElements));
      widen_lanes(d, source + 2 * i, destination + 4 * i);
    }
    for (std::size_t i = whole; i < elements; ++i) {
      widen_lanes(one, source + 2 * i, destination + 4 * i);
    }
  }
}

/// `write(run, index of its first element)` stores converted bytes, and returns their digest.
template <class Write>
TransferDigests transfer_range(const Transfer& transfer, Range range, bool with_digest, const Write& write) {
  const std::size_t from_size = size_of(transfer.from);
  const std::size_t to_size = size_of(transfer.to);
  const bool converts = transfer.from != transfer.to;
  alignas(kLineBytes) std::byte chunk[4 * kChunkElements];
  TransferDigests digests{};
  while (range.begin < range.end) {
    const std::uint64_t position = transfer.position + range.begin;
    const std::size_t left = range.end - range.begin;
    const std::size_t count = converts ? std::min(left, kChunkElements - position % kChunkElements) : left;
    const Run read{transfer.source + range.begin * from_size, count * from_size, transfer.key,
                   position * from_size};
    if (converts) {
      convert(read.data, chunk, count, transfer.to);
      digests.read += with_digest ? digest(read) : 0;
      digests.converted += write({chunk, count * to_size, transfer.key, position * to_size}, range.begin);
    } else {
      digests.read = digests.converted = write(read, range.begin);
    }
    range.begin += count;
  }
  return digests;
}

TransferDigests transfer_slice(const Transfer& transfer, Range elements, bool with_digest, Reuse reuse) {
  return transfer_range(transfer, elements, with_digest, [&](const Run& run, std::uint64_t first) {
    std::byte* destination =
        transfer.destination == nullptr ? nullptr : transfer.destination + first * size_of(transfer.to);
    return reuse == Reuse::late ? emit<Reuse::late>(run, destination, with_digest)
                                : emit<Reuse::soon>(run, destination, with_digest);
  });
}

/// Of a piece that starts at a multiple of its size, and so lies within one of the digest's blocks.
HWY_INLINE Digest digest_piece(const std::byte* piece, std::uint64_t key, std::uint64_t position) {
  const std::uint32_t* factors = &kWordFactors[position % kDigestBlockBytes / 4];
  const Sums first = add_line(hn::Zero(Tag<std::uint64_t>()), piece, factors);
  return total(add_line(first, piece + kLineBytes, factors + kLineBytes / 4)) *
         block_factor(key, position / kDigestBlockBytes);
}

/// The run starts at byte `offset` of the canonical matrix.
Digest emit_blocked(Run run, std::byte* matrix, const ExpertShape& shape, std::uint64_t offset,
                    bool with_digest) {
  const std::uint64_t pieces = shape.columns / kPieceElements;
  const std::uint64_t stride = shape.rows * kPieceBytes;
  std::uint64_t row = offset / kPieceBytes / pieces;
  std::uint64_t piece = offset / kPieceBytes % pieces;
  std::size_t skipped = offset % kPieceBytes;
  Digest sum = 0;
  for (; run.bytes != 0; ++row, piece = 0) {
    std::byte* to = matrix + runtime_row(shape.role, shape.rows, row) * kPieceBytes + piece * stride;
    for (; piece < pieces && run.bytes != 0; ++piece, to += stride, skipped = 0) {
      const std::size_t bytes = std::min(run.bytes, kPieceBytes - skipped);
      hwy::Prefetch(run.data + kPrefetchBytes);
      hwy::Prefetch(run.data + kPrefetchBytes + kLineBytes);
      if (bytes == kPieceBytes && run.position % kPieceBytes == 0 && bytes_to_line(to) == 0) {
        copy_line<Reuse::late>(run.data, to);
        copy_line<Reuse::late>(run.data + kLineBytes, to + kLineBytes);
        sum += with_digest ? digest_piece(run.data, run.key, run.position) : 0;
      } else {
        sum += emit<Reuse::soon>(run.first(bytes), to + skipped, with_digest);
      }
      run = run.after(bytes);
    }
  }
  return sum;
}

TransferDigests transfer_blocked_slice(const BlockedTransfer& blocked, Range elements, bool with_digest) {
  return transfer_range(blocked.transfer, elements, with_digest, [&](const Run& run, std::uint64_t first) {
    return emit_blocked(run, blocked.transfer.destination, blocked.shape,
                        (blocked.first + first) * size_of(blocked.shape.dtype), with_digest);
  });
}

std::array<Digest, 2> digest_blocked_slice(const BlockedRead& read, Range pages) {
  const ExpertShape shape = read.shape;
  const std::uint64_t row_bytes = shape.columns / kPieceElements * kPieceBytes;
  const std::uint64_t half_rows = shape.rows / 2;
  std::array<Digest, 2> sums{};
  for (std::uint64_t page = pages.begin; page < pages.end; ++page) {
    const std::uint64_t piece = page * kShuffleRows / shape.rows;
    const std::uint64_t first_row = page * kShuffleRows % shape.rows;
    const std::byte* data = read.matrix + page * kShuffleRows * kPieceBytes;
    for (std::uint64_t step = 0; step < kShuffleRows; ++step, data += kPieceBytes) {
      hwy::Prefetch(data + 2 * kPrefetchBytes);
      hwy::Prefetch(data + 2 * kPrefetchBytes + kLineBytes);
      const std::uint64_t row = canonical_row(shape.role, shape.rows, first_row + step);
      const std::size_t half = row < half_rows ? 0 : 1;
      const auto& [key, position] = read.halves[half];
      sums[half] +=
          digest_piece(data, key, position + (row - half * half_rows) * row_bytes + piece * kPieceBytes);
    }
  }
  return sums;
}

}  // namespace
}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::simd {

HWY_EXPORT(transfer_slice);
HWY_EXPORT(transfer_blocked_slice);
HWY_EXPORT(digest_blocked_slice);

TransferDigests transfer_blocked_elements(const BlockedTransfer& transfer, Range elements, bool digest) {
  return HWY_DYNAMIC_DISPATCH(transfer_blocked_slice)(transfer, elements, digest);
}

std::array<Digest, 2> digest_blocked_pages(const BlockedRead& matrix, Range pages) {
  return HWY_DYNAMIC_DISPATCH(digest_blocked_slice)(matrix, pages);
}

TransferDigests transfer_elements(const Transfer& transfer, Range elements, bool digest, Reuse reuse) {
  return HWY_DYNAMIC_DISPATCH(transfer_slice)(transfer, elements, digest, reuse);
}

}  // namespace baton::kernels::simd
#endif
