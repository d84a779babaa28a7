// Highway compiles this once for each instruction set, so the guard toggles.
#if defined(BATON_KERNELS_SIMD_LINES) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_SIMD_LINES
#undef BATON_KERNELS_SIMD_LINES
#else
#define BATON_KERNELS_SIMD_LINES
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr std::size_t kLineBytes = 64;
// The hardware's prefetcher stops at each page boundary.
inline constexpr std::size_t kPrefetchBytes = 2048;

/// Vectors of at most a cache line.
template <class T>
using Tag = hn::CappedTag<T, kLineBytes / sizeof(T)>;

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const std::byte* source) {
  return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(source));
}

template <class D>
HWY_INLINE void store(hn::Vec<D> vector, D d, std::byte* destination) {
  hn::StoreU(vector, d, reinterpret_cast<hn::TFromD<D>*>(destination));
}

HWY_INLINE std::size_t bytes_to_line(const std::byte* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % kLineBytes;
}

/// The destination starts a cache line. Streamed lines reach other threads after hwy::FlushStream.
template <Reuse kReuse>
HWY_INLINE void copy_line(const std::byte* source, std::byte* destination) {
  const Tag<std::uint32_t> d;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kLineBytes; i += 4 * hn::Lanes(d)) {
    if constexpr (kReuse == Reuse::late) {
      hn::Stream(load(d, source + i), d, reinterpret_cast<std::uint32_t*>(destination + i));
    } else {
      store(load(d, source + i), d, destination + i);
    }
  }
}

template <Reuse kReuse>
HWY_INLINE void copy_bytes(const std::byte* source, std::byte* destination, std::size_t bytes) {
  std::size_t done = std::min(bytes, bytes_to_line(destination));
  if (done != 0) {
    std::memcpy(destination, source, done);
  }
  for (; done + kLineBytes <= bytes; done += kLineBytes) {
    copy_line<kReuse>(source + done, destination + done);
  }
  if (done != bytes) {
    std::memcpy(destination + done, source + done, bytes - done);
  }
}

}  // namespace baton::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
