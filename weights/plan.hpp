#pragma once

#include <span>
#include <string>
#include <vector>

#include "weights/destinations.hpp"
#include "weights/supply.hpp"

namespace baton::weights {

/// Runs of elements that go from one source to one target, and lie back to back in a bucket.
struct Piece {
  std::size_t source;
  std::size_t target;
  kernels::DType source_dtype;
  Runs runs;
  /// Which of the plan's repeats it is part of. Another source then writes the target, as with tied
  /// weights, and this piece is only compared with it.
  std::optional<std::size_t> repeat;
  /// In bytes, from the start of the bucket.
  std::uint64_t offset;
};

struct Bucket {
  /// The offer that it comes from or, for scales, the rank.
  std::size_t origin;
  std::vector<Piece> pieces;
  /// The round whose bands are whole once this bucket has come.
  std::optional<std::size_t> completes;
  std::size_t window = 0;
};

/// A target that comes again under another name.
struct Repeat {
  std::size_t target;
  std::string name;
};

/// Computed once and replayed at each update.
struct Plan {
  /// Those from the trainer come first, and then the scales from the engine's other ranks.
  std::vector<Bucket> buckets;
  std::size_t trainer_buckets = 0;
  std::vector<Repeat> repeats;
  std::vector<std::string> unexpected;
  std::vector<std::string> mismatched;
  /// Whether the offers leave out something that the rank needs.
  bool has_gaps = false;

  bool ends_window(std::size_t bucket) const {
    return bucket + 1 == trainer_buckets ||
           (bucket + 1 < trainer_buckets && buckets[bucket + 1].window != buckets[bucket].window);
  }
};

inline constexpr std::uint64_t kPieceAlignment = 64;

/// With two slots, one bucket is filled while the one before is read.
inline constexpr std::uint64_t kSlots = 2;

/// Takes each element from the first offer that has it. `bucket_bytes` is a positive multiple of
/// kPieceAlignment, and a tensor of any size fits, in several pieces. Weights that need no staging may
/// come in buckets of another size.
Plan make_plan(const Destinations& destinations, std::span<const Offer> offers, std::uint64_t bucket_bytes,
               std::optional<std::uint64_t> unstaged_bucket_bytes = std::nullopt);

}  // namespace baton::weights
