#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "memory/region.hpp"
#include "protocol/messages.hpp"
#include "weights/plan.hpp"

namespace baton::worker {

using weights::kSlots;

/// The one buffer through which buckets pass on a device. The slots of its own engine come first, and
/// those for other workers last.
struct Staging {
  Staging(const std::string& device, std::uint64_t wanted_bucket_bytes, bool has_engine, bool feeds_others);

  std::uint64_t intake_slot(std::uint64_t bucket) const { return bucket % kSlots * bucket_bytes; }
  std::uint64_t relay_slot(std::uint64_t slot) const { return relay_start + slot * bucket_bytes; }

  std::uint64_t bucket_bytes;
  std::uint64_t relay_start;
  std::unique_ptr<memory::Region> region;
};

/// One row of a fill's `pieces`. All but the first and the key are in bytes.
struct FillPiece {
  std::uint64_t tensor;
  std::uint64_t offset;
  std::uint64_t length;
  std::uint64_t staging_offset;
  std::uint64_t key;
  std::uint64_t position;
};

void append(protocol::Fill& fill, const FillPiece& piece);
std::size_t count_pieces(const protocol::Fill& fill);
FillPiece piece_of(const protocol::Fill& fill, std::size_t index);

/// The part of a staging buffer that a bucket's pieces take up.
struct Extent {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Nothing if there are no whole pieces, or they take up more than `limit`.
std::optional<Extent> extent_of(const protocol::Fill& fill, std::uint64_t limit);

/// Moves the pieces together, so that what was at `from` is at `to`.
void move_pieces(protocol::Fill& fill, std::uint64_t from, std::uint64_t to);

}  // namespace baton::worker
