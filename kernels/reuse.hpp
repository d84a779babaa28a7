#pragma once

#include <cstdint>

#include "kernels/kernels.hpp"

namespace baton::kernels {

/// For a call that writes so many bytes. A large one would push its own output out of the cache.
constexpr Reuse reuse_of(std::uint64_t bytes) {
  constexpr std::uint64_t kCachedBytes = std::uint64_t{8} << 20U;
  return bytes > kCachedBytes ? Reuse::late : Reuse::soon;
}

}  // namespace baton::kernels
