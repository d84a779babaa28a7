#pragma once

#include <cstdint>
#include <optional>

#include "protocol/messages.hpp"

namespace baton::worker {

/// With two slots, one bucket is filled while the one before is read.
inline constexpr std::uint64_t kSlots = 2;

/// The part of a staging buffer that a bucket's pieces take up.
struct Extent {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Nothing if there are no whole pieces, or one of them passes `limit`.
std::optional<Extent> extent_of(const protocol::Fill& fill, std::uint64_t limit);

/// Moves every piece further along the staging buffer.
void shift(protocol::Fill& fill, std::uint64_t bytes);

}  // namespace baton::worker
