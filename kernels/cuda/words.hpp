#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "kernels/cuda/grid.hpp"

// A thread's accesses to global memory.
namespace baton::kernels::cuda {

inline constexpr std::uint32_t kVectorBytes = 16;

/// A few bytes in registers.
template <std::uint32_t kBytes>
struct Words {
  static constexpr std::uint32_t kCount = kBytes / 4;
  std::uint32_t word[kCount];
};

inline bool aligned_to(std::uint32_t bytes, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

/// A GPU faults on a misaligned vector, so a run on the host must fail too.
inline void require_alignment(std::uint32_t bytes, const void* address) {
  if (!aligned_to(smaller(bytes, kVectorBytes), address)) {
    throw std::logic_error("a kernel made a misaligned vector access");
  }
}

template <std::uint32_t kBytes>
BATON_DEVICE Words<kBytes> load(const std::byte* source) {
  Words<kBytes> words;
#ifdef __CUDA_ARCH__
  using Vector = std::conditional_t<kBytes == 8, uint2, uint4>;
  BATON_UNROLL
  for (std::uint32_t i = 0; i < kBytes / sizeof(Vector); ++i) {
    const Vector vector = __ldg(reinterpret_cast<const Vector*>(source) + i);
    memcpy(&words.word[i * sizeof(Vector) / 4], &vector, sizeof vector);
  }
#elif !defined(__CUDACC__)
  require_alignment(kBytes, source);
  std::memcpy(&words, source, kBytes);
#endif
  return words;
}

template <std::uint32_t kBytes>
BATON_DEVICE void store(const Words<kBytes>& words, std::byte* destination) {
#ifdef __CUDA_ARCH__
  std::conditional_t<kBytes == 8, uint2, uint4> vector;
  static_assert(sizeof vector == kBytes);
  memcpy(&vector, &words, sizeof vector);
  __stwb(reinterpret_cast<decltype(vector)*>(destination), vector);
#elif !defined(__CUDACC__)
  require_alignment(kBytes, destination);
  std::memcpy(destination, &words, kBytes);
#endif
}

// For edges and misaligned buffers. These touch only the bytes from `begin` up to `end`, and the others
// read as zero. Addresses are integers because a vector may start before its buffer.

template <std::uint32_t kBytes>
BATON_DEVICE Words<kBytes> load_part(std::uintptr_t source, std::uint32_t begin, std::uint32_t end) {
  if (begin == 0 && end == kBytes && source % kBytes == 0) {
    return load<kBytes>(reinterpret_cast<const std::byte*>(source));
  }
  Words<kBytes> words{};
  BATON_UNROLL
  for (std::uint32_t i = 0; i < kBytes; ++i) {
    if (i >= begin && i < end) {
      words.word[i / 4] |= std::uint32_t{*reinterpret_cast<const std::uint8_t*>(source + i)} << (8 * (i % 4));
    }
  }
  return words;
}

template <std::uint32_t kBytes>
BATON_DEVICE void store_part(const Words<kBytes>& words, std::uintptr_t destination, std::uint32_t begin,
                             std::uint32_t end) {
  if (begin == 0 && end == kBytes && destination % kBytes == 0) {
    store(words, reinterpret_cast<std::byte*>(destination));
    return;
  }
  BATON_UNROLL
  for (std::uint32_t i = 0; i < kBytes; ++i) {
    if (i >= begin && i < end) {
      *reinterpret_cast<std::uint8_t*>(destination + i) = words.word[i / 4] >> (8 * (i % 4));
    }
  }
}

/// Sets the bits under `mask`, while other threads may be setting the word's other bits.
BATON_DEVICE void store_bits(std::uint32_t& word, std::uint32_t mask, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(&word));
  atomicAnd(&word, ~mask);
  atomicOr(&word, value);
#else
  word = (word & ~mask) | value;
#endif
}

BATON_DEVICE void store_maximum(std::uint32_t& word, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  atomicMax(&word, value);
#else
  word = larger(word, value);
#endif
}

}  // namespace baton::kernels::cuda
