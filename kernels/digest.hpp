#pragma once

#include <cstdint>

#include "kernels/portable.hpp"

// The two factors of the digest that docs/kernels.md defines.
namespace baton::kernels {

inline constexpr std::uint32_t kDigestBlockBytes = 4096;
inline constexpr std::uint32_t kDigestBlockWords = kDigestBlockBytes / 4;

/// Output `index` of the SplitMix64 generator.
BATON_PORTABLE constexpr std::uint64_t splitmix(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t x = seed + (index + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

/// It has 32 bits so that its product with a word loses nothing, not even the word's top bit.
BATON_PORTABLE constexpr std::uint32_t word_factor(std::uint32_t word_in_block) {
  return static_cast<std::uint32_t>(splitmix(0, word_in_block)) | 1U;
}

/// It is odd so that a change in a block's sum never vanishes modulo 2^64.
BATON_PORTABLE constexpr std::uint64_t block_factor(std::uint64_t key, std::uint64_t block) {
  return splitmix(key, block) | 1U;
}

}  // namespace baton::kernels
